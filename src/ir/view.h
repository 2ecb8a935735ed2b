#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "spool/dtype.h"
#include "spool/shape.h"
#include "src/base/layout.h"
#include "src/base/recycling.h"

namespace spool {

class PackCache;

/// What a kernel sees of a tensor: strided memory on its device, without ownership or history. An input of a pointwise
/// program may instead be a literal, which travels with the launch.
struct View {
  std::byte* data = nullptr;
  DType dtype = DType::f32;
  Shape shape = {};
  Strides strides = {};
  std::optional<Number> literal = std::nullopt;
  int literal_slot = -1;       ///< While a plan is built: which of its scalar inputs the literal stands for, if any.
  PackCache* packs = nullptr;  ///< For a weight that will serve again unchanged: where its packed copies are kept.

  static View of(Number number) { return {.dtype = number.dtype(), .literal = number}; }
  static View dense(void* data, DType dtype, const Shape& shape) {
    return {static_cast<std::byte*>(data), dtype, shape, dense_strides(shape)};
  }

  /// False for an optional operand that was left out.
  bool present() const { return data != nullptr; }
  bool is_dense(const Axes& order) const { return same_addresses(shape, strides, dense_strides(shape, order)); }
  std::size_t dense_bytes() const { return shape.numel() * size_of(dtype); }

  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }

  View narrow(int axis, int64_t start, int64_t length) const {
    View view = *this;
    if (present()) view.data += start * strides[axis] * size_of(dtype);
    view.shape[axis] = length;
    return view;
  }

  View select(int axis, int64_t index) const {
    View view = narrow(axis, index, 1);
    view.shape.erase(axis);
    view.strides.erase(axis);
    return view;
  }

  View unsqueeze(int axis) const {
    View view = *this;
    view.shape.insert(axis, 1);
    view.strides.insert(axis, 0);
    return view;
  }

  /// Swaps the last two axes.
  View transposed() const {
    View view = *this;
    std::swap(view.shape[shape.size() - 2], view.shape.back());
    std::swap(view.strides[shape.size() - 2], view.strides.back());
    return view;
  }

  /// The caller must know that strides can express the new shape.
  View reshape(const Shape& target) const {
    return {data, dtype, target, reshaped_strides(shape, strides, target).value(), std::nullopt, -1, packs};
  }
};

using Views = SmallVector<View>;

/// The bytes from a view's first element to the end of its last.
int64_t span_bytes(const View& view);

/// The view with one element along each axis that repeats it.
View without_repeats(View view);

/// Whether both name the same elements at the same indices, or the same literal.
bool is_same(const View& a, const View& b);

/// False only if no element is in both.
bool may_overlap(const View& a, const View& b);

}  // namespace spool
