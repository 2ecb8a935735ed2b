#include "src/io/weights_file.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "src/io/safetensors.h"
#include "src/io/torch/torch_file.h"
#include "src/state/input_file.h"

namespace spool {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

constexpr std::uint64_t kLongestIndex = 100'000'000;

enum class Format : std::uint8_t { safetensors, torch_zip, torch_legacy, index };

Format format_of(InputFile& file) {
  const std::string start = file.read(std::min<std::uint64_t>(file.remaining(), 512));
  const auto has = [&](std::size_t position, std::string_view bytes) {
    return position <= start.size() && start.compare(position, bytes.size(), bytes) == 0;
  };
  // It starts with the length of its header, whose low bytes may look like any other format's mark.
  if (has(4, "\0\0\0\0{"sv)) return Format::safetensors;
  if (has(0, "PK\3\4")) return Format::torch_zip;
  if (has(0, "\x80") && !has(4, "\0\0\0\0 "sv)) return Format::torch_legacy;
  if (has(start.find_first_not_of("\xEF\xBB\xBF \t\r\n"), "{") && start.find('\0') == std::string::npos)
    return Format::index;
  if (has(0, "version https://git-lfs")) file.refuse("it is a Git LFS pointer; fetch the weights with `git lfs pull`");
  if (has(257, "ustar"))
    file.refuse("it is a tar archive; if an early PyTorch wrote it, save it again with a later one");
  if (has(4, "\0\0\0\0"sv) || start.size() < sizeof(std::uint64_t)) return Format::safetensors;
  file.refuse("it is not a safetensors file, a file from torch.save, or the index of a sharded model");
}

WeightsFile open_single_file(std::string_view op, const fs::path& path) {
  InputFile file(op, path);
  const Format format = format_of(file);
  if (format == Format::index) file.refuse("it is JSON, and cannot be a shard");
  if (format == Format::safetensors) return open_safetensors(op, path);
  return format == Format::torch_zip ? open_torch_zip(op, path) : open_torch_legacy(op, path);
}

/// For each tensor's name, that of its shard.
std::map<std::string, std::string> read_weight_map(InputFile& index) {
  using Json = nlohmann::json;
  index.seek(0);
  if (index.remaining() > kLongestIndex) index.refuse("an index may take at most {} bytes", kLongestIndex);
  const auto is_shallow = [&](int depth, Json::parse_event_t /*event*/, const Json& /*value*/) {
    if (depth > 16) index.refuse("it nests deeper than the index of a sharded model does");
    return true;
  };
  try {
    const Json contents = Json::parse(index.read_rest(), is_shallow);
    if (!contents.contains("weight_map")) index.refuse("it has no \"weight_map\", so it is no sharded model's index");
    return contents.at("weight_map").get<std::map<std::string, std::string>>();
  } catch (const Json::exception& error) {
    index.refuse("the index is damaged: {}", error.what());
  }
}

WeightsFile open_shards(std::string_view op, InputFile& index, const fs::path& folder) {
  const std::map<std::string, std::string> shard_of = read_weight_map(index);
  std::set<std::string> shards;
  for (const auto& [name, shard] : shard_of) {
    // Links are followed all the same, since a model hub's cache is made of them.
    const fs::path relative = fs::path(shard).lexically_normal();
    if (relative.empty() || relative.is_absolute() || *relative.begin() == ".." ||
        shard.find('\0') != std::string::npos)
      index.refuse("the shard \"{}\" does not lie in the index's folder", shard);
    shards.insert(shard);
  }

  WeightsFile whole;
  std::set<std::string> found;
  for (const std::string& shard : shards) {
    for (StoredTensor& each : open_single_file(op, folder / shard).tensors) {
      const auto listed = shard_of.find(each.name);
      if (listed != shard_of.end() && listed->second != shard) continue;
      if (!found.insert(each.name).second) index.refuse("{} is in two shards, and not in the index", each.name);
      whole.tensors.push_back(std::move(each));
    }
  }
  for (const auto& [name, shard] : shard_of) {
    if (!found.contains(name)) index.refuse("it lists {} in {}, which does not have it", name, shard);
  }
  return whole;
}

}  // namespace

WeightsFile open_weights(std::string_view op, const fs::path& path) {
  InputFile file(op, path);
  return format_of(file) == Format::index ? open_shards(op, file, path.parent_path()) : open_single_file(op, path);
}

StateDict read_all(const std::vector<StoredTensor>& tensors) {
  StateDict state;
  for (const StoredTensor& each : tensors) state.push_back({each.name, each.read()});
  return state;
}

std::string obstacle_to_reading(std::string_view dtype, bool knows_dtype, std::size_t rank) {
  if (!knows_dtype) return fmt::format("has the dtype {}, which Spool lacks; .skip leaves it out", dtype);
  if (rank > kMaxRank)
    return fmt::format("has {} axes, and at most {} are possible; .skip leaves it out", rank, kMaxRank);
  return "";
}

}  // namespace spool
