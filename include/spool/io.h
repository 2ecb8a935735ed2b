#pragma once

#include <concepts>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "spool/nn/module.h"
#include "spool/ops/creation.h"

// Weights and checkpoints. A file is written beside its path and renamed, so one that is already there is replaced only
// by a whole one. Errors name the file and the cause.

#pragma GCC visibility push(default)
namespace spool {

/// Writes tensors as a safetensors file.
void save(const std::filesystem::path& path, const StateDict& tensors);
inline void save(const std::filesystem::path& path, const nn::Module& module) { save(path, module.state_dict()); }

/// All the tensors of a safetensors file, on the CPU.
StateDict load(const std::filesystem::path& path);

struct LoadOptions {
  std::vector<std::string> skip =
      {};  ///< Submodules or tensors, such as "fc", to leave as they are and to ignore in the file.
};

/// Sets a module's parameters and buffers, converting between floating-point dtypes. If any name is missing, unexpected
/// or of another shape, throws with a list of them all and changes nothing.
void load(const std::filesystem::path& path, nn::Module& module, const LoadOptions& options = {});

namespace detail {

template <class Part>
StateDict state_of(const Part& part) {
  if constexpr (requires { part.state_dict(); }) {
    return part.state_dict();
  } else if constexpr (std::same_as<Part, Tensor>) {
    return part.defined() ? StateDict{{"value", part}} : StateDict();
  } else if constexpr (Element<Part>) {
    return {{"value", tensor<Part>({part}, {})}};
  } else {
    return {{"value", tensor(part)}};
  }
}

/// One thing that a checkpoint is loaded into.
struct Slot {
  /// Throws if the state does not fit. Otherwise returns what then puts it in place.
  std::function<std::function<void()>(const StateDict&)> prepare;
};

/// The one tensor of a plain part; undefined if there is none.
Tensor plain_value(const StateDict& state, int rank);
Slot slot_for(nn::Module& module);
Slot slot_for(Tensor& tensor);

template <class Part>
  requires(!std::derived_from<Part, nn::Module>)
Slot slot_for(Part& part) {
  return {[&part](const StateDict& state) -> std::function<void()> {
    if constexpr (requires { part.state_dict(); }) {
      const StateDict before = part.state_dict();
      part.load_state_dict(state);
      part.load_state_dict(before);
      return [&part, state] { part.load_state_dict(state); };
    } else if constexpr (Element<Part>) {
      return [&part, value = plain_value(state, 0).item<Part>()] { part = value; };
    } else {
      return [&part, values = plain_value(state, 1).to_vector<typename Part::value_type>()] { part = values; };
    }
  }};
}

void save_checkpoint(const std::filesystem::path& path, const std::vector<StateDict>& parts);
void load_checkpoint(const std::filesystem::path& path, const std::vector<Slot>& parts);

}  // namespace detail

/// Saves all that a run needs to go on, with the random state. A part is a module, an optimizer (with its schedule), a
/// loader, a loss scaler, a tensor, a number, a vector of numbers, or anything with `state_dict` and `load_state_dict`.
template <class... Parts>
void save_checkpoint(const std::filesystem::path& path, const Parts&... parts) {
  detail::save_checkpoint(path, {detail::state_of(parts)...});
}

/// Takes the same parts in the same order. If the file is damaged or does not fit them, throws and changes nothing.
template <class... Parts>
void load_checkpoint(const std::filesystem::path& path, Parts&... parts) {
  detail::load_checkpoint(path, {detail::slot_for(parts)...});
}

}  // namespace spool
#pragma GCC visibility pop
