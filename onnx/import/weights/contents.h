#pragma once

#include "spool/tensor.h"

// Learned values are irregular, unless they are all equal as at the start of training. Exact regularity shows that a
// floating-point tensor came from a formula.

namespace spool::onnx::imported {

bool is_uniform(const Tensor& tensor);

/// All its elements lie along one axis.
bool is_vector(const Tensor& tensor);

/// It holds values that stand for infinity.
bool is_mask(const Tensor& tensor);

/// A table of sinusoids, a bank of band filters, or one filter for every channel. Not even a layer's weight starts so.
bool is_fixed_transform(const Tensor& tensor);

/// Two values only, a progression, a symmetric window, or a matrix that is constant along its diagonals.
bool is_regular(const Tensor& tensor);

/// Positive and falling, as the frequencies of a rotary embedding are after any scaling.
bool are_frequencies(const Tensor& tensor);

/// It has at most three significant digits.
bool is_round(double number);

/// A root or a reciprocal of a round number, a round multiple of pi, or another constant of the usual formulas.
bool is_from_formula(double number);

}  // namespace spool::onnx::imported
