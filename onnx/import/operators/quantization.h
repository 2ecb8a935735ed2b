#pragma once

#include "onnx/import/node_call.h"
#include "src/ops/matmul/integer_matmul.h"

namespace spool::onnx::imported {

/// A scale or zero point, shaped to broadcast against `x`: one for all, one for each position of an axis, or one per
/// block. It is 0 if the node lacks that input.
Tensor spread(const NodeCall& node, int input, const Tensor& x, int64_t axis);

/// The same, but undefined if the node lacks that input.
Tensor zero_point_of(const NodeCall& node, int input, const Tensor& x, int64_t axis);

/// An integer input less its zero point, in a dtype that holds that exactly.
Tensor centered(const NodeCall& node, int input, int zero_point, int64_t axis);

/// Rounds, adds the zero point, and clamps to the range of `dtype`.
Tensor saturated(const Tensor& scaled, const Tensor& zero_point, DType dtype);

/// The matmul of two integer inputs less their zero points, as i32. `row_axis` is the one along which the zero point of
/// the first may vary.
Tensor centered_product(const NodeCall& node, int a, int a_zero, int b, int b_zero, int64_t row_axis = -2,
                        const Rescaling& rescaling = {});

}  // namespace spool::onnx::imported
