#include "src/io/safetensors.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>

#include "src/state/input_file.h"
#include "src/base/pending_file.h"
#include "src/state/host_bytes.h"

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
  DType dtype;
  Shape shape;
  std::array<std::uint64_t, 2> offsets;
};

std::uint64_t whole_number(const InputFile& file, const Json& value) {
  if (!value.is_number_unsigned()) file.refuse("a size or an offset is not a whole number");
  return value.get<std::uint64_t>();
}

Entry read_entry(const InputFile& file, const std::string& name, const Json& fields) {
  const auto type = fields.at("dtype").get<std::string>();
  const auto* known = std::ranges::find(kTypeNames, type);
  if (known == kTypeNames.end()) file.refuse("{} has the dtype {}, which Spool lacks", name, type);
  const auto& sizes = fields.at("shape").get_ref<const Json::array_t&>();
  if (sizes.size() > kMaxRank) file.refuse("{} has {} axes, and at most {} are possible", name, sizes.size(), kMaxRank);
  const Json& offsets = fields.at("data_offsets");
  Entry entry{name,
              static_cast<DType>(known - kTypeNames.begin()),
              {},
              {whole_number(file, offsets.at(0)), whole_number(file, offsets.at(1))}};
  for (const Json& size : sizes) entry.shape.push_back(static_cast<int64_t>(whole_number(file, size)));
  return entry;
}

}  // namespace

TensorFile read_safetensors(std::string_view op, const std::filesystem::path& path) {
  InputFile file(op, path);
  const std::string start = file.read(sizeof(std::uint64_t));
  std::uint64_t length = 0;
  std::memcpy(&length, start.data(), sizeof(length));
  if (length > kLongestHeader) {
    file.refuse("it is not a safetensors file{}",
                start.starts_with("PK") ? "; if torch.save wrote it, convert it with safetensors.torch.save_file" : "");
  }

  TensorFile contents;
  std::vector<Entry> entries;
  try {
    const auto is_shallow = [&](int depth, Json::parse_event_t /*event*/, const Json& /*value*/) {
      if (depth > 3) file.refuse("its header nests deeper than a safetensors header does");
      return true;
    };
    const Json header = Json::parse(file.read(length), is_shallow);
    for (const auto& [name, fields] : header.get_ref<const Json::object_t&>()) {
      if (name != kMetadata) entries.push_back(read_entry(file, name, fields));
      if (name == kMetadata && !fields.is_null()) fields.get_to(contents.metadata);
    }
  } catch (const Json::exception& error) {
    file.refuse("its header is damaged: {}", error.what());
  }

  std::ranges::stable_sort(entries, {}, &Entry::offsets);
  std::uint64_t end = 0;
  for (const auto& [name, dtype, shape, offsets] : entries) {
    if (offsets[0] != end || offsets[1] < end || offsets[1] - end != file.bytes_of(dtype, shape)) {
      file.refuse("the offsets of {} do not fit its shape {}, or leave a gap or an overlap", name, shape);
    }
    end = offsets[1];
  }
  if (end != file.remaining())
    file.refuse("the file is cut short or too long: its tensors take {} bytes, and it has {}", end, file.remaining());
  for (const Entry& entry : entries)
    contents.tensors.push_back({entry.name, file.read_tensor(entry.dtype, entry.shape)});
  return contents;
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
