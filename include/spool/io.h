#pragma once

#include <concepts>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "spool/data/loader.h"
#include "spool/nn/module.h"
#include "spool/ops/creation.h"
#include "spool/optim/optimizer.h"

// Weights and checkpoints. A file is written beside its path and renamed, so one that is already there is replaced only
// by a whole one. Its permissions stay, and a symbolic link is followed. Errors name the file and the cause.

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
/// or of another shape, or the file has different values for weights that the module ties, throws with a list of them
/// all and changes nothing.
void load(const std::filesystem::path& path, nn::Module& module, const LoadOptions& options = {});

namespace detail {

template <class Part>
StateDict state_of(const Part& part) {
  if constexpr (requires { part.state_dict(); }) {
    return part.state_dict();
  } else if constexpr (std::same_as<Part, Tensor>) {
    return part.defined() ? StateDict{{"tensor", part}} : StateDict();
  } else if constexpr (Element<Part>) {
    return {{"number", tensor<Part>({part}, {})}};
  } else {
    return {{"vector", tensor(part)}};
  }
}

/// The changes of a load that is under way.
struct Loading;

/// One thing that a checkpoint is loaded into.
struct Slot {
  /// Throws if the state does not fit.
  std::function<void(const StateDict&, Loading&)> load;
  std::optional<DType> dtype = std::nullopt;  ///< Of a number, a vector or a defined tensor.
  bool reads_others = false;                  ///< It is loaded after the others, since a schedule may depend on them.
};

Slot module_slot(nn::Module& module);
Slot optimizer_slot(optim::Optimizer& optimizer);
Slot loader_slot(data::LoaderBase& loader);
Slot tensor_slot(Tensor& tensor);
/// For a number or a vector, whose present state is given.
Slot plain_slot(const StateDict& state, std::function<void(const Tensor&)> set);
Slot custom_slot(std::function<StateDict()> get, std::function<void(const StateDict&)> set);

/// Whether a part has the `load_state_dict` of this base, and not one of its own.
template <class Part, class Base>
concept LoadsAs = std::same_as<decltype(&Part::load_state_dict), void (Base::*)(const StateDict&)>;

template <class Part>
Slot slot_for(Part& part) {
  if constexpr (LoadsAs<Part, nn::Module>) {
    return module_slot(part);
  } else if constexpr (LoadsAs<Part, optim::Optimizer>) {
    return optimizer_slot(part);
  } else if constexpr (LoadsAs<Part, data::LoaderBase>) {
    return loader_slot(part);
  } else if constexpr (requires { part.state_dict(); }) {
    return custom_slot([&part] { return part.state_dict(); },
                       [&part](const StateDict& state) { part.load_state_dict(state); });
  } else if constexpr (std::same_as<Part, Tensor>) {
    return tensor_slot(part);
  } else if constexpr (Element<Part>) {
    return plain_slot(state_of(part), [&part](const Tensor& value) { part = value.item<Part>(); });
  } else {
    return plain_slot(state_of(part),
                      [&part](const Tensor& value) { part = value.to_vector<typename Part::value_type>(); });
  }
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

/// Takes the same parts in the same order. A defined tensor is filled in place, and an undefined one takes the stored
/// shape and dtype. If the file is damaged or does not fit the parts, throws and changes nothing.
template <class... Parts>
void load_checkpoint(const std::filesystem::path& path, Parts&... parts) {
  detail::load_checkpoint(path, {detail::slot_for(parts)...});
}

}  // namespace spool
#pragma GCC visibility pop
