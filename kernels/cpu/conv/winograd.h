#pragma once

#include "src/runtime/runner.h"

namespace spool::cpu {

/// A number of channels, rounded up to whole cache lines of floats.
inline int64_t whole_lines(int64_t channels) { return ceil_div(channels, 16) * 16; }

/// Computes a convolution by Winograd's method if that is possible and expected to be faster, and returns whether it
/// has. The images are dense and channels-last, and so is a weight that is the result.
bool convolve_by_winograd(const ir::Convolution& like, Runner& runner);

/// The same for a window that is one pixel high or wide.
bool convolve_lines_by_winograd(const ir::Convolution& convolution, Runner& runner);

/// Such a convolution, or its gradient for the input.
struct LineConvolution {
  static constexpr int kTile = 4;

  int64_t pieces() const { return ceil_div(axis.kernel, 3); }
  int64_t tiles_in_line() const { return ceil_div(axis.output, int64_t{kTile} * axis.dilation) * axis.dilation; }
  int64_t tiles() const { return to.shape[0] * to.shape[1] * tiles_in_line(); }

  WindowAxis axis;
  View from;  ///< [batch, lines, length, channels], as is the next.
  View to;
  View filters;  ///< [taps, inputs, outputs].
  bool is_flipped;
  const float* bias = nullptr;
  ir::Bounds bounds = {};
};

}  // namespace spool::cpu
