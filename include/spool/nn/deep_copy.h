#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <utility>

#include "spool/nn/module.h"

#pragma GCC visibility push(default)
namespace spool {

namespace detail {

/// Builds the copy with `make`, if that is not null.
std::unique_ptr<nn::Module> deep_copy(const nn::Module& original, const ModuleKind& kind,
                                      const std::function<std::unique_ptr<nn::Module>()>& make);

}  // namespace detail

namespace nn {

/// A module with copies of all of the original's tensors, and with its ties, modes, frozen parts, replaced parts and
/// parametrizations, but not its hooks. It draws no random numbers.
///
/// Members that are references cannot be copied, so the module is constructed anew. That works for Spool's layers and
/// models, for a module whose constructor takes no arguments, and for one that calls `constructed_from`. For any other,
/// this throws.
template <std::derived_from<Module> Model>
Model deep_copy(const Model& original) {
  return std::move(static_cast<Model&>(*detail::deep_copy(original, detail::kind_of<Model, false>(), nullptr)));
}

/// The same for any module, given a function that constructs one as the original was. Throws if that has other members.
template <std::derived_from<Module> Model, std::invocable Make>
Model deep_copy(const Model& original, Make make) {
  const auto make_on_heap = [&] { return std::make_unique<Model>(make()); };
  return std::move(static_cast<Model&>(*detail::deep_copy(original, {}, make_on_heap)));
}

}  // namespace nn
}  // namespace spool
#pragma GCC visibility pop
