#pragma once

#include <concepts>
#include <filesystem>
#include <functional>
#include <iosfwd>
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

/// Replaces the start of each name that matches the pattern `from`. The wildcards of `to` repeat, in order, what those
/// of `from` stood for. `{"module", ""}` removes a prefix, and `{"", "body"}` adds one.
struct Renaming {
  std::string from;
  std::string to;
};

/// Which tensors to take from a file, and under which names. They apply in the order part, rename, skip, transpose.
///
/// A pattern is a dotted name, such as "layer1.0", and matches that name and all names below it. In place of a word
/// between dots, `*` stands for any one word, and `**` for any number of them.
struct LoadOptions {
  /// Patterns of names to leave as they are in the module, and not to read from the file. Each must match something.
  std::vector<std::string> skip = {};
  /// Each rule works on the result of the one before.
  std::vector<Renaming> rename = {};
  /// Patterns of names whose matrices are stored transposed. Tensors of another rank stay as they are.
  std::vector<std::string> transpose = {};
  /// If false, names that only the file or only the module has are reported and left. Shapes must still fit.
  bool strict = true;
  /// The part of a checkpoint that holds the weights: its position, such as "0", if `save_checkpoint` wrote it, or its
  /// key, such as "state_dict", if `torch.save` did. A module finds its part by itself if only one has its names.
  std::string part = {};
};

/// What a load that is not strict has left.
struct LoadReport {
  std::vector<std::string> missing_keys;     ///< Of the module. They keep their values.
  std::vector<std::string> unexpected_keys;  ///< Of the file, after renaming.
};

std::ostream& operator<<(std::ostream& stream, const LoadReport& report);

/// The tensors of a file, on the CPU. Whatever its extension, it may be a safetensors file, a checkpoint, a file from
/// `torch.save`, or the JSON index of a sharded model. Nested dicts and lists give dotted names, and their numbers and
/// strings are left out. Nothing in a file is ever run: any other pickled object throws, with its name.
StateDict load(const std::filesystem::path& path, const LoadOptions& options = {});

/// Sets a module's parameters and buffers from such a file, converting between floating-point dtypes. If any name is
/// missing, unexpected or of another shape, or the file has different values for weights that the module ties, throws
/// with a list of them all and changes nothing. Even a load that is not strict throws if no name matches.
LoadReport load(const std::filesystem::path& path, nn::Module& module, const LoadOptions& options = {});

/// The same from tensors in memory, such as another module's `state_dict()`.
LoadReport load_state_dict(const StateDict& tensors, nn::Module& module, const LoadOptions& options = {});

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
