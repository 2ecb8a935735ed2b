#pragma once

#include <functional>
#include <span>
#include <vector>

#include "src/ir/kernels/layers.h"

namespace spool::cpu {

/// Offsets in floats: from a pixel's place in the source images, and within weights that lie tap by tap.
struct Tap {
  int64_t source;
  int64_t weight;
};

/// Evenly spaced pixels of one line, whose windows have the same taps inside the source images.
struct PixelRun {
  const float* from;
  int64_t from_step;
  float* to;  ///< The result or, for the weight's gradient, the output's gradient.
  int64_t to_step;
  int64_t pixels;
  int64_t channels;
  std::span<const Tap> taps;

  /// If the taps come in lines of this many, each of which lies one pixel after the last. Otherwise 1.
  int64_t adjacent_taps;
};

/// Cuts any pass of a depthwise convolution on channels-last images into such runs. A unit is a part of a line.
class TapRuns {
 public:
  explicit TapRuns(const ir::Convolution& convolution);

  int64_t units() const { return to_.shape[0] * to_.shape[2] * std::ssize(parts_); }
  int64_t pixels_per_unit() const { return to_.shape[3] / std::ssize(parts_); }

  void for_each(int64_t begin, int64_t end, const std::function<void(const PixelRun&)>& visit) const;

 private:
  /// Along one axis: the taps of a position, each as the source's position and its index in the kernel.
  using AxisTaps = std::vector<std::pair<int64_t, int>>;

  struct Columns {
    int64_t first;
    int64_t count;
    AxisTaps taps;  ///< Of the first.
  };

  void find_taps(const WindowAxis& axis, int64_t position, AxisTaps& taps) const;

  const Window& window_;
  bool is_backward_;
  const View& from_;
  const View& to_;
  int64_t from_step_;  ///< In pixels, as is the next.
  int64_t to_step_;
  std::vector<std::vector<Columns>> parts_;
};

}  // namespace spool::cpu
