#pragma once

#include "onnx/import/node_call.h"

namespace spool::onnx::imported {

/// A scale or zero point, shaped to broadcast against `x`: one for all, one for each position of an axis, or one per
/// block. It is 0 if the node lacks that input.
Tensor spread(const NodeCall& node, int input, const Tensor& x, int64_t axis);

/// An integer input less its zero point, as f64.
Tensor centered(const NodeCall& node, int input, int zero_point, int64_t axis);

/// Rounds, adds the zero point, and clamps to the range of `dtype`.
Tensor saturated(const Tensor& scaled, const Tensor& zero_point, DType dtype);

/// The values that DynamicQuantizeLinear would round `x` to: `steps` times `scale`.
struct Steps {
  Tensor steps;
  Tensor scale;
};

Steps quantize_dynamically(const Tensor& x);

}  // namespace spool::onnx::imported
