#pragma once

#include "onnx/import/node_call.h"
#include "spool/ops/elementwise.h"

// What importers of several families share.

namespace spool::onnx::imported {

/// ONNX counts negative indices from the end.
inline Tensor from_start(const Tensor& indices, int64_t size) { return where(indices < 0, indices + size, indices); }

/// Spool's matmuls are for floating-point tensors; f64 holds integers exactly up to 2^53.
inline Tensor as_reals(const Tensor& x) { return is_floating(x.dtype()) ? x : x.to(DType::f64); }

/// The axes before `axis` as rows, and the others as columns.
inline Tensor as_matrix(const Tensor& x, int axis) {
  const std::span sizes(x.shape().begin(), x.dim());
  return x.reshape({Shape(sizes.first(axis)).numel(), Shape(sizes.subspan(axis)).numel()});
}

/// The bias may be undefined.
inline Tensor plus_bias(const Tensor& x, const Tensor& bias) { return bias.defined() ? x + bias : x; }

/// The node's Conv, on these operands.
Tensor convolve(const NodeCall& node, const Tensor& x, const Tensor& weight, const Tensor& bias,
                ir::Bounds bounds = {});

/// The sums of the node's Conv on integers less their zero points, exactly, as i32. The zero points may be undefined.
Tensor convolve_integers(const NodeCall& node, const Tensor& x, const Tensor& x_zero, const Tensor& weight,
                         const Tensor& weight_zero);

}  // namespace spool::onnx::imported
