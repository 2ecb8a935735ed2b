#include <algorithm>

#include "spool/io.h"
#include "src/base/error.h"
#include "src/io/safetensors.h"

namespace spool {
namespace {

bool is_within(std::string_view name, std::string_view prefix) {
  return name.starts_with(prefix) && (name.size() == prefix.size() || name[prefix.size()] == '.');
}

}  // namespace

void save(const std::filesystem::path& path, const StateDict& tensors) {
  write_safetensors("save", path, {tensors, {{"format", "pt"}}});
}

StateDict load(const std::filesystem::path& path) { return read_safetensors("load", path).tensors; }

void load(const std::filesystem::path& path, nn::Module& module, const LoadOptions& options) {
  StateDict stored = load(path);
  const StateDict own = module.state_dict();
  StateDict kept;
  for (const std::string& prefix : options.skip) {
    const auto is_skipped = [&](const NamedTensor& each) { return is_within(each.name, prefix); };
    if (std::erase_if(stored, is_skipped) == 0 && std::ranges::none_of(own, is_skipped)) {
      fail("load", "{}: neither the file nor the module has \"{}\" to skip", path.string(), prefix);
    }
    std::ranges::copy_if(own, std::back_inserter(kept), is_skipped);
  }
  // Files from before PyTorch counted batches lack that count, which affects no result.
  std::ranges::copy_if(own, std::back_inserter(kept),
                       [](const NamedTensor& each) { return each.name.ends_with("num_batches_tracked"); });
  // A tensor that the file has under any of its names takes the file's values.
  for (const NamedTensor& each : own) {
    const auto is_same = [&](const NamedTensor& other) { return other.tensor.is(each.tensor); };
    if (std::ranges::any_of(kept, is_same) && std::ranges::count(stored, each.name, &NamedTensor::name) > 0)
      std::erase_if(kept, is_same);
  }
  stored.insert(stored.end(), kept.begin(), kept.end());
  try {
    module.load_state_dict(stored);
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", path.string(), error.what()));
  }
}

}  // namespace spool
