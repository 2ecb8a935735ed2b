#pragma once

#include <cstdint>
#include <vector>

#include "spool/tensor.h"

#pragma GCC visibility push(default)
namespace spool {

/// Joins tensors along an axis. Their other sizes must agree.
Tensor cat(const std::vector<Tensor>& tensors, int axis = 0);
/// Joins tensors of one shape along a new axis.
Tensor stack(const std::vector<Tensor>& tensors, int axis = 0);

/// Views of `size` positions each along an axis; the last may be shorter.
std::vector<Tensor> split(const Tensor& x, std::int64_t size, int axis = 0);

/// Views of these sizes, which must add up to the axis.
std::vector<Tensor> split_with_sizes(const Tensor& x, const std::vector<std::int64_t>& sizes, int axis = 0);
/// At most `count` views of equal size along an axis; the last may be shorter.
std::vector<Tensor> chunk(const Tensor& x, std::int64_t count, int axis = 0);
/// A view for each position along an axis, which is removed: the inverse of `stack`.
std::vector<Tensor> unbind(const Tensor& x, int axis = 0);

inline Tensor flatten(const Tensor& x, int first = 0, int last = -1) { return x.flatten(first, last); }

}  // namespace spool
#pragma GCC visibility pop
