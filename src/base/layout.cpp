#include "src/base/layout.h"

#include <algorithm>
#include <utility>

#include "src/base/error.h"

namespace spool {

Axes all_axes(int rank) { return axes_from(0, rank); }

Axes axes_from(int first, int rank) {
  Axes axes;
  for (int axis = first; axis < rank; ++axis) axes.push_back(axis);
  return axes;
}

Shape along_axis(int axis, int rank, int64_t size) {
  Shape shape;
  while (shape.size() < rank) shape.push_back(shape.size() == axis ? size : 1);
  return shape;
}

Axes memory_order(const Shape& shape, const Strides& strides) {
  Axes order = all_axes(shape.size());
  const auto stride_at = [&](int position) {
    const int axis = static_cast<int>(order[position]);
    return shape[axis] == 1 ? 0 : strides[axis];
  };
  for (int outer = 0; outer < order.size(); ++outer) {
    if (stride_at(outer) == 0) continue;
    for (int inner = outer + 1; inner < order.size(); ++inner) {
      if (stride_at(inner) > stride_at(outer)) std::swap(order[outer], order[inner]);
    }
  }
  return order;
}

Strides dense_strides(const Shape& shape) { return dense_strides(shape, all_axes(shape.size())); }

Strides dense_strides(const Shape& shape, const Axes& order) {
  Strides strides(shape);
  int64_t stride = 1;
  for (int position = order.size() - 1; position >= 0; --position) {
    const int axis = static_cast<int>(order[position]);
    strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

bool same_addresses(const Shape& shape, const Strides& a, const Strides& b) {
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && a[axis] != b[axis]) return shape.numel() == 0;
  }
  return true;
}

bool repeats_elements(const Shape& shape, const Strides& strides) {
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && strides[axis] == 0) return true;
  }
  return false;
}

std::optional<Strides> reshaped_strides(const Shape& shape, const Strides& strides, const Shape& target) {
  Strides result = dense_strides(target);
  if (shape.numel() == 0) return result;
  // Target axes are cut, innermost first, from a run of evenly spaced elements. When the run cannot supply the next
  // one, it must be continued by the next source axis.
  int source = shape.size() - 1;
  int64_t run_length = 1;
  int64_t run_stride = 1;
  for (int axis = target.size() - 1; axis >= 0; --axis) {
    for (; run_length % target[axis] != 0; --source) {
      if (shape[source] == 1) continue;
      if (run_length == 1) run_stride = strides[source];
      if (strides[source] != run_stride * run_length) return std::nullopt;
      run_length *= shape[source];
    }
    result[axis] = run_stride;
    run_stride *= target[axis];
    run_length /= target[axis];
  }
  return result;
}

Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b) {
  const Shape& shorter = a.size() < b.size() ? a : b;
  Shape result = a.size() < b.size() ? b : a;
  const int lead = result.size() - shorter.size();
  for (int axis = 0; axis < shorter.size(); ++axis) {
    int64_t& size = result[lead + axis];
    if (size == 1) size = shorter[axis];
    if (shorter[axis] != size && shorter[axis] != 1) fail(op, "shapes do not broadcast: {} and {}", a, b);
  }
  return result;
}

bool broadcasts_to(const Shape& shape, const Shape& target) {
  const auto fits = [](int64_t size, int64_t wanted) { return size == 1 || size == wanted; };
  return shape.size() <= target.size() && std::equal(shape.begin(), shape.end(), target.end() - shape.size(), fits);
}

int resolve_axis(std::string_view op, int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail(op, "axis {} is out of range for {} axes", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Axes resolve_axes(std::string_view op, const Axes& axes, int rank) {
  Axes resolved;
  for (const int64_t axis : axes) {
    const int next = resolve_axis(op, axis, rank);
    if (std::ranges::count(resolved, next) > 0) fail(op, "axis {} appears twice in {}", next, axes);
    resolved.push_back(next);
  }
  return resolved;
}

}  // namespace spool
