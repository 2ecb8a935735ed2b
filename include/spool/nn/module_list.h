#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "spool/nn/module.h"

#pragma GCC visibility push(default)
namespace spool::nn {

/// Modules named "0", "1", and so on, for a loop of your own. They are all an `Item`; in a `ModuleList<>`, they may be
/// anything, and `call` calls them.
template <std::derived_from<Module> Item = Module>
class ModuleList : public Module {
 public:
  class Iterator {
   public:
    using value_type = Item;
    using difference_type = std::ptrdiff_t;

    Iterator() = default;
    explicit Iterator(Item* const* place) : place_(place) {}
    Item& operator*() const { return **place_; }
    Item* operator->() const { return *place_; }
    Iterator& operator++() { return ++place_, *this; }
    Iterator operator++(int) { return Iterator(place_++); }
    bool operator==(const Iterator&) const = default;

   private:
    Item* const* place_ = nullptr;
  };

  ModuleList() { constructed_from<ModuleList>(); }

  /// Holds what `count` calls of `make` return.
  template <std::invocable Make>
  ModuleList(std::int64_t count, Make make) : ModuleList() {
    if (count < 0) throw Error("ModuleList: the count cannot be negative, but is " + std::to_string(count));
    while (std::ssize(items_) < count) append(make());
  }

  /// Adds a module, and returns it in its new place.
  template <std::derived_from<Item> Layer>
  Layer& append(Layer layer) {
    Layer& placed = callable_child(std::to_string(size()), std::move(layer));
    items_.push_back(&placed);
    return placed;
  }

  std::size_t size() const { return items_.size(); }
  Iterator begin() const { return Iterator(items_.data()); }
  Iterator end() const { return Iterator(items_.data() + size()); }

  /// A negative index counts from the end. Throws if it is out of range.
  Item& operator[](std::int64_t index) const {
    const std::int64_t count = std::ssize(items_);
    if (index < -count || index >= count) {
      throw Error("ModuleList: index " + std::to_string(index) + " is out of range for " + std::to_string(count) +
                  " modules");
    }
    return *items_[index < 0 ? index + count : index];
  }

 protected:
  void copy_settings_from(const Module& original) override {
    while (size() < static_cast<const ModuleList&>(original).size())
      items_.push_back(&get_submodule<Item>(std::to_string(size())));
  }

 private:
  std::vector<Item*> items_;
};

template <std::invocable Make>
ModuleList(std::int64_t, Make) -> ModuleList<std::invoke_result_t<Make&>>;

}  // namespace spool::nn
#pragma GCC visibility pop
