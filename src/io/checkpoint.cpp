#include <libdeflate.h>

#include <algorithm>

#include "spool/io.h"
#include "spool/ops/random.h"
#include "src/core/error.h"
#include "src/core/state_match.h"
#include "src/io/host_bytes.h"
#include "src/io/safetensors.h"

// A checkpoint is a safetensors file. The names of a part's tensors start with its position and a dot. The metadata has
// the format's version, the number of parts, and a checksum.

namespace spool::detail {
namespace {

constexpr const char* kVersionKey = "spool_checkpoint";
constexpr const char* kVersion = "1";

/// The sum of each tensor's CRC-32, which covers its name, dtype and shape too.
std::string checksum(const StateDict& tensors) {
  std::uint64_t total = 0;
  for (const auto& [name, tensor] : tensors) {
    const auto extend = [](std::uint32_t crc, std::string_view bytes) {
      return bytes.empty() ? crc : libdeflate_crc32(crc, bytes.data(), bytes.size());
    };
    total += extend(extend(0, fmt::format("{} {} {}", name, tensor.dtype(), tensor.shape())), HostBytes(tensor).view());
  }
  return std::to_string(total);
}

StateDict take_part(const StateDict& all, const std::string& prefix) {
  StateDict part;
  for (const auto& [name, tensor] : all) {
    if (name.starts_with(prefix)) part.push_back({name.substr(prefix.size()), tensor});
  }
  return part;
}

}  // namespace

Tensor plain_value(const StateDict& state, int rank) {
  if (state.size() != 1 || state[0].name != "value" || (rank >= 0 && state[0].tensor.dim() != rank)) {
    fail("load", "a part of another kind was stored");
  }
  return state[0].tensor;
}

Slot slot_for(nn::Module& module) {
  return {[&module](const StateDict& state) -> std::function<void()> {
    match_state("load", module.state_dict(), state);
    return [&module, state] { module.load_state_dict(state); };
  }};
}

Slot slot_for(Tensor& tensor) {
  return {[&tensor](const StateDict& state) -> std::function<void()> {
    if (tensor.defined() && tensor.impl().is_parameter) {
      return [&tensor, value = match_state("load", state_of(tensor), state)[0].to(tensor.device())] {
        tensor.copy_(value);
      };
    }
    const Tensor value =
        state.empty() ? Tensor() : plain_value(state, -1).to(tensor.defined() ? tensor.device() : Device::cpu());
    return [&tensor, value] { tensor = value; };
  }};
}

void save_checkpoint(const std::filesystem::path& path, const std::vector<StateDict>& parts) {
  const auto [seed, offset] = get_rng_state();
  StateDict all{{"random.value", tensor<int64_t>({static_cast<int64_t>(seed), static_cast<int64_t>(offset)})}};
  for (std::size_t position = 0; position < parts.size(); ++position) {
    for (const auto& [name, tensor] : parts[position]) all.push_back({fmt::format("{}.{}", position, name), tensor});
  }
  write_safetensors(
      "save_checkpoint", path,
      {all, {{kVersionKey, kVersion}, {"parts", std::to_string(parts.size())}, {"checksum", checksum(all)}}});
}

void load_checkpoint(const std::filesystem::path& path, const std::vector<Slot>& parts) {
  auto [all, metadata] = read_safetensors("load_checkpoint", path);
  const auto refuse = [&](const std::string& cause) { fail("load_checkpoint", "{}: {}", path.string(), cause); };
  if (!metadata.contains(kVersionKey)) refuse("it is not a checkpoint; plain weights are for load()");
  if (metadata[kVersionKey] != kVersion)
    refuse(fmt::format("it has format version {}, and this Spool reads {}", metadata[kVersionKey], kVersion));
  if (metadata["checksum"] != checksum(all)) refuse("it is damaged: its checksum is wrong");
  if (metadata["parts"] != std::to_string(parts.size()))
    refuse(fmt::format("it has {} parts, but {} were given", metadata["parts"], parts.size()));
  const auto random = match_state("load_checkpoint", state_of(std::vector<int64_t>(2)), take_part(all, "random."))[0]
                          .to_vector<int64_t>();

  std::vector<std::function<void()>> changes;
  std::string problems;
  for (std::size_t position = 0; position < parts.size(); ++position) {
    try {
      changes.push_back(parts[position].prepare(take_part(all, fmt::format("{}.", position))));
    } catch (const Error& error) {
      problems += fmt::format("\npart {}: {}", position + 1, error.what());
    }
  }
  if (!problems.empty()) refuse("it does not fit" + problems);
  for (const auto& change : changes) change();
  set_rng_state({static_cast<std::uint64_t>(random[0]), static_cast<std::uint64_t>(random[1])});
}

}  // namespace spool::detail
