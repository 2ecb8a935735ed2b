#include "src/io/checkpoint.h"

#include <libdeflate.h>

#include <numeric>

#include "spool/io.h"
#include "spool/ops/random.h"
#include "src/base/error.h"
#include "src/io/checkpoint_parts.h"
#include "src/io/safetensors.h"
#include "src/state/host_bytes.h"
#include "src/state/state_match.h"

// A checkpoint is a safetensors file. The names of a part's tensors start with its position and a dot. The metadata has
// the format's version, the number of parts, and a checksum.
//
// Version 1 calls every number, vector and tensor "value", and has fewer entries for optimizers and loaders. Each kind
// of part reads its own old entries, since it may also lie within a part of the user's.

namespace spool::detail {
namespace {

constexpr const char* kVersionKey = "spool_checkpoint";
constexpr const char* kVersion = "2";
constexpr const char* kOldVersion = "1";

/// A file's checksum is the sum of these CRC-32s, which cover a tensor's name, dtype and shape too.
std::uint64_t checksum(const std::string& name, const Tensor& tensor) {
  const auto extend = [](std::uint32_t crc, std::string_view bytes) {
    return bytes.empty() ? crc : libdeflate_crc32(crc, bytes.data(), bytes.size());
  };
  return extend(extend(0, fmt::format("{} {} {}", name, tensor.dtype(), tensor.shape())), HostBytes(tensor).view());
}

std::uint64_t checksum(const StateDict& tensors) {
  std::uint64_t total = 0;
  for (const auto& [name, tensor] : tensors) total += checksum(name, tensor);
  return total;
}

/// Why a checkpoint whose tensors have this checksum cannot be used, or "".
std::string fault_of(std::map<std::string, std::string> metadata, std::uint64_t total) {
  const std::string version = metadata[kVersionKey];
  if (version != kVersion && version != kOldVersion)
    return fmt::format("it has format version {}, and this Spool reads {} and {}", version, kOldVersion, kVersion);
  return metadata["checksum"] == std::to_string(total) ? "" : "it is damaged: its checksum is wrong";
}

StateDict take_checkpoint_part(const StateDict& all, const std::string& prefix) {
  StateDict part;
  for (const auto& [name, tensor] : all) {
    if (name.starts_with(prefix)) part.push_back({name.substr(prefix.size()), tensor});
  }
  return part;
}

/// A number may be loaded into one of another width, but not if that is the very type of another part that has changed.
std::optional<std::size_t> swapped_with(std::size_t position, const std::vector<Slot>& parts,
                                        const std::vector<StateDict>& states) {
  const auto has_changed = [&](std::size_t index) {
    return parts[index].dtype && states[index].size() == 1 && states[index][0].tensor.dtype() != parts[index].dtype;
  };
  for (std::size_t other = 0; has_changed(position) && other < parts.size(); ++other) {
    if (has_changed(other) && states[position][0].tensor.dtype() == parts[other].dtype) return other;
  }
  return std::nullopt;
}

/// Returns what does not fit.
std::string load_parts(const std::vector<Slot>& parts, const std::vector<StateDict>& states, Loading& loading) {
  std::vector<std::string> problems(parts.size());
  for (const bool reads_others : {false, true}) {
    for (std::size_t position = 0; position < parts.size(); ++position) {
      if (parts[position].reads_others != reads_others) continue;
      try {
        if (const auto other = swapped_with(position, parts, states)) {
          fail("load", "it was stored as {}, which is the type of part {}; give the parts in the order of the save",
               *parts[*other].dtype, *other + 1);
        }
        parts[position].load(states[position], loading);
      } catch (const Error& error) {
        problems[position] = fmt::format("\npart {}: {}", position + 1, error.what());
      }
    }
  }
  return std::accumulate(problems.begin(), problems.end(), std::string());
}

}  // namespace

bool is_checkpoint(const WeightsFile& file) { return file.metadata.contains(kVersionKey); }

std::string checkpoint_fault(const WeightsFile& file) {
  std::uint64_t total = 0;
  for (const StoredTensor& each : file.tensors) total += checksum(each.name, each.read());
  return fault_of(file.metadata, total);
}

void save_checkpoint(const std::filesystem::path& path, const std::vector<StateDict>& parts) {
  const auto [seed, offset] = get_rng_state();
  StateDict all{{"random.value", tensor<int64_t>({static_cast<int64_t>(seed), static_cast<int64_t>(offset)})}};
  for (std::size_t position = 0; position < parts.size(); ++position) {
    for (const auto& [name, tensor] : parts[position]) all.push_back({fmt::format("{}.{}", position, name), tensor});
  }
  write_safetensors("save_checkpoint", path,
                    {all,
                     {{kVersionKey, kVersion},
                      {"parts", std::to_string(parts.size())},
                      {"checksum", std::to_string(checksum(all))}}});
}

void load_checkpoint(const std::filesystem::path& path, const std::vector<Slot>& parts) {
  auto [all, metadata] = read_safetensors("load_checkpoint", path);
  const auto refuse = [&](const std::string& cause) { fail("load_checkpoint", "{}: {}", path.string(), cause); };
  if (!metadata.contains(kVersionKey)) refuse("it is not a checkpoint; plain weights are for load()");
  if (const std::string fault = fault_of(metadata, checksum(all)); !fault.empty()) refuse(fault);
  if (metadata["parts"] != std::to_string(parts.size()))
    refuse(fmt::format("it has {} parts, but {} were given", metadata["parts"], parts.size()));
  const StateDict generator{{"value", zeros({2}, {.dtype = DType::i64})}};
  const auto random =
      match_state("load_checkpoint", generator, take_checkpoint_part(all, "random."))[0].to_vector<int64_t>();
  std::vector<StateDict> states;
  while (states.size() < parts.size()) states.push_back(take_checkpoint_part(all, fmt::format("{}.", states.size())));

  all_or_nothing([&](Undo& undo) {
    undo.emplace_back([old = get_rng_state()] { set_rng_state(old); });
    Loading loading{undo};
    if (const std::string problems = load_parts(parts, states, loading); !problems.empty())
      refuse("it does not fit" + problems);
    loading.writes.commit();
    for (const auto& action : loading.after_writes) action();
  });
  set_rng_state({static_cast<std::uint64_t>(random[0]), static_cast<std::uint64_t>(random[1])});
}

}  // namespace spool::detail
