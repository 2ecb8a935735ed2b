#include "src/io/safetensors.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>

#include "src/base/pending_file.h"
#include "src/state/host_bytes.h"
#include "src/state/input_file.h"

namespace spool {
namespace {

using Json = nlohmann::json;

static_assert(std::endian::native == std::endian::little);

constexpr std::array<std::string_view, 10> kTypeNames{"BOOL", "U8",  "I8",   "I16", "I32",
                                                      "I64",  "F16", "BF16", "F32", "F64"};
constexpr const char* kMetadata = "__metadata__";
constexpr std::uint64_t kLongestHeader = 100'000'000;

struct Entry {
  std::string name;
  std::array<std::uint64_t, 2> offsets;
  DType dtype = DType::u8;
  Shape shape = {};
  std::string obstacle = {};  ///< Why Spool cannot hold it, if so. The dtype and the shape then mean nothing.
};

std::uint64_t whole_number(const InputFile& file, const Json& value) {
  if (!value.is_number_unsigned()) file.refuse("a size or an offset is not a whole number");
  return value.get<std::uint64_t>();
}

Entry read_entry(const InputFile& file, const std::string& name, const Json& fields) {
  const auto type = fields.at("dtype").get<std::string>();
  const auto* known = std::ranges::find(kTypeNames, type);
  const auto& sizes = fields.at("shape").get_ref<const Json::array_t&>();
  const Json& offsets = fields.at("data_offsets");
  Entry entry{name, {whole_number(file, offsets.at(0)), whole_number(file, offsets.at(1))}};
  entry.obstacle = obstacle_to_reading(type, known != kTypeNames.end(), sizes.size());
  if (!entry.obstacle.empty()) return entry;
  entry.dtype = static_cast<DType>(known - kTypeNames.begin());
  for (const Json& size : sizes) entry.shape.push_back(static_cast<int64_t>(whole_number(file, size)));
  return entry;
}

/// The entries, in the order of their bytes.
std::vector<Entry> read_header(InputFile& file, std::map<std::string, std::string>& metadata) {
  std::uint64_t length = 0;
  std::memcpy(&length, file.read(sizeof(length)).data(), sizeof(length));
  if (length > kLongestHeader) file.refuse("it is not a safetensors file");

  std::vector<Entry> entries;
  try {
    const auto is_shallow = [&](int depth, Json::parse_event_t /*event*/, const Json& /*value*/) {
      if (depth > 3) file.refuse("its header nests deeper than a safetensors header does");
      return true;
    };
    const Json header = Json::parse(file.read(length), is_shallow);
    for (const auto& [name, fields] : header.get_ref<const Json::object_t&>()) {
      if (name != kMetadata) entries.push_back(read_entry(file, name, fields));
      if (name == kMetadata && !fields.is_null()) fields.get_to(metadata);
    }
  } catch (const Json::exception& error) {
    file.refuse("its header is damaged: {}", error.what());
  }
  std::ranges::stable_sort(entries, {}, &Entry::offsets);
  return entries;
}

void check_offsets(const InputFile& file, const std::vector<Entry>& entries) {
  std::uint64_t end = 0;
  for (const auto& [name, offsets, dtype, shape, obstacle] : entries) {
    if (offsets[0] != end || offsets[1] < end || (obstacle.empty() && offsets[1] - end != file.bytes_of(dtype, shape)))
      file.refuse("the offsets of {} do not fit its shape {}, or leave a gap or an overlap", name, shape);
    end = offsets[1];
  }
  if (end != file.remaining())
    file.refuse("the file is cut short or too long: its tensors take {} bytes, and it has {}", end, file.remaining());
}

}  // namespace

WeightsFile open_safetensors(std::string_view op, const std::filesystem::path& path) {
  const auto file = std::make_shared<InputFile>(op, path);
  WeightsFile contents;
  const std::vector<Entry> entries = read_header(*file, contents.metadata);
  check_offsets(*file, entries);
  for (const Entry& entry : entries) {
    contents.tensors.push_back({entry.name, [file, entry, start = file->position()] {
                                  if (!entry.obstacle.empty()) file->refuse("{} {}", entry.name, entry.obstacle);
                                  file->seek(start + entry.offsets[0]);
                                  return file->read_tensor(entry.dtype, entry.shape);
                                }});
  }
  return contents;
}

TensorFile read_safetensors(std::string_view op, const std::filesystem::path& path) {
  const WeightsFile file = open_safetensors(op, path);
  return {read_all(file.tensors), file.metadata};
}

void write_safetensors(std::string_view op, const std::filesystem::path& path, const TensorFile& contents) {
  // The widest first, so that each is aligned for readers that map the file.
  StateDict tensors = contents.tensors;
  std::ranges::stable_sort(tensors, std::greater(),
                           [](const NamedTensor& each) { return size_of(each.tensor.dtype()); });
  Json header{{kMetadata, contents.metadata}};
  for (std::uint64_t end = 0; const auto& [name, tensor] : tensors) {
    if (header.contains(name)) fail(op, "the name \"{}\" is taken", name);
    const std::uint64_t begin = std::exchange(end, end + bytes_of(tensor));
    header[name] = {{"dtype", kTypeNames.at(static_cast<int>(tensor.dtype()))},
                    {"shape", std::vector(tensor.shape().begin(), tensor.shape().end())},
                    {"data_offsets", {begin, end}}};
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const Json::exception& error) {
    fail(op, "a name is not UTF-8: {}", error.what());
  }
  text.append(-text.size() % 8, ' ');
  if (text.size() > kLongestHeader)
    fail(op, "the header would take {} bytes, and the limit is {}", text.size(), kLongestHeader);

  PendingFile file(op, path);
  const auto length = std::bit_cast<std::array<char, 8>>(std::uint64_t{text.size()});
  file.write({length.data(), length.size()});
  file.write(text);
  for (const NamedTensor& each : tensors) file.write(HostBytes(each.tensor).view());
  file.commit();
}

}  // namespace spool
