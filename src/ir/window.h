#pragma once

// This header is also compiled by NVRTC, so it includes nothing.

namespace spool {

/// How a convolution's or a pooling's window moves along one axis of an image.
struct WindowAxis {
  int input = 0;   ///< The image's size.
  int output = 0;  ///< The number of windows.
  int kernel = 1;  ///< 0 for adaptive pooling, whose windows share out the input.
  int stride = 1;
  int padding = 0;
  int dilation = 1;
  int extra_padding = 0;  ///< For pooling: how much more padding there is after the data than before it.

  /// The input positions `first, first + dilation, ...` below `end` that one window covers.
  struct Taps {
    int first;
    int end;
    int padded_extent;  ///< From its first position to its last, if padding counts.
  };

  constexpr int extent() const { return (kernel - 1) * dilation + 1; }

  constexpr Taps taps(int window) const {
    if (kernel == 0) {
      const int first = static_cast<int>(1LL * window * input / output);
      const int end = static_cast<int>(((window + 1LL) * input + output - 1) / output);
      return {first, end, end - first};
    }
    const int start = window * stride - padding;
    const int limit = input + padding + extra_padding;
    const int stop = start + extent() < limit ? start + extent() : limit;
    const int first = start < 0 ? start + (dilation - 1 - start) / dilation * dilation : start;
    return {first, stop < input ? stop : input, stop - start};
  }

  /// How many positions a stretch of a window has.
  constexpr int count(int length) const { return length > 0 ? (length + dilation - 1) / dilation : 0; }

  /// Whether a window that reaches a position has it among its taps.
  constexpr bool touches(int window, int position) const {
    return dilation == 1 || (position + padding - window * stride) % dilation == 0;
  }

  /// The first window that reaches an input position, and the one after the last.
  constexpr int first_window(int position) const {
    if (kernel == 0) return static_cast<int>(1LL * position * output / input);
    return position + padding < extent() ? 0 : (position + padding - extent()) / stride + 1;
  }
  constexpr int end_window(int position) const {
    if (kernel == 0) return static_cast<int>(((position + 1LL) * output + input - 1) / input);
    const int end = (position + padding) / stride + 1;
    return end < output ? end : output;
  }
};

struct Window {
  WindowAxis height;
  WindowAxis width;
  int groups = 1;         ///< For convolution.
  int count_padding = 0;  ///< For average pooling: whether padding counts towards the divisor.

  /// The divisor of an average over one window.
  constexpr long long area(WindowAxis::Taps rows, WindowAxis::Taps columns) const {
    if (count_padding != 0) return 1LL * height.count(rows.padded_extent) * width.count(columns.padded_extent);
    return 1LL * height.count(rows.end - rows.first) * width.count(columns.end - columns.first);
  }
};

}  // namespace spool
