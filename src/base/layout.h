#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "spool/shape.h"

// Arithmetic on shapes and strides. An "order" lists axes from the outermost in memory to the innermost.

namespace spool {

using std::int64_t;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b > 0 ? 1 : 0); }

/// 0, 1, ..., rank - 1: every axis, and the row-major order.
Axes all_axes(int rank);

/// `first`, ..., rank - 1.
Axes axes_from(int first, int rank);

/// Ones, but for `size` on one axis: the shape in which a vector broadcasts along that.
Shape along_axis(int axis, int rank, int64_t size);

/// The order of an image that is channels-last in memory.
inline Axes channels_last() { return {0, 2, 3, 1}; }

/// The order in which the axes of a tensor lie in memory. Axes of size 1 and broadcast axes keep their places.
Axes memory_order(const Shape& shape, const Strides& strides);

/// Strides without gaps, row-major or in the order given.
Strides dense_strides(const Shape& shape);
Strides dense_strides(const Shape& shape, const Axes& order);

/// Whether two sets of strides address a shape alike. They may differ on axes of size 1.
bool same_addresses(const Shape& shape, const Strides& a, const Strides& b);

/// Whether some element appears at more than one index, as after `expand`.
bool repeats_elements(const Shape& shape, const Strides& strides);

/// Strides that show the same elements, in row-major order, in the shape `target`; nothing if that takes a copy.
std::optional<Strides> reshaped_strides(const Shape& shape, const Strides& strides, const Shape& target);

/// The shape that both broadcast to. Throws in the name of `op` if there is none.
Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b);

/// Whether `shape` can be expanded to `target`.
bool broadcasts_to(const Shape& shape, const Shape& target);

/// Resolves a negative axis. Throws in the name of `op` if it is out of range.
int resolve_axis(std::string_view op, int64_t axis, int rank);

/// Resolves each axis, and throws if one appears twice.
Axes resolve_axes(std::string_view op, const Axes& axes, int rank);

}  // namespace spool
