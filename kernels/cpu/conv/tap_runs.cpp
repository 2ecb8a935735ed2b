#include "kernels/cpu/conv/tap_runs.h"

#include <algorithm>

#include "kernels/cpu/threads.h"

namespace spool::cpu {

TapRuns::TapRuns(const ir::Convolution& convolution)
    : window_(convolution.window),
      is_backward_(convolution.pass == ir::ConvolutionPass::input),
      from_(is_backward_ ? convolution.output : convolution.input),
      to_(is_backward_ ? convolution.input : convolution.output),
      from_step_(is_backward_ ? 1 : window_.width.stride),
      to_step_(is_backward_ ? window_.width.stride : 1) {
  constexpr int64_t kMostColumns = 192;
  parts_.resize(ceil_div(to_.shape[3], kMostColumns));
  AxisTaps taps;
  for (int64_t index = 0; std::vector<Columns>& runs : parts_) {
    const auto [first, count] = share(to_.shape[3], index++, std::ssize(parts_));
    for (int64_t start = first; start < std::min(first + to_step_, first + count); ++start) {
      for (int64_t column = start; column < first + count; column += to_step_) {
        find_taps(window_.width, column, taps);
        const bool continues =
            column > start && std::ranges::equal(taps, runs.back().taps, {}, &AxisTaps::value_type::second,
                                                 &AxisTaps::value_type::second);
        if (!continues) runs.push_back({column, 0, taps});
        ++runs.back().count;
      }
    }
  }
}

void TapRuns::find_taps(const WindowAxis& axis, int64_t position, AxisTaps& taps) const {
  taps.clear();
  for (int tap = 0; tap < axis.kernel; ++tap) {
    const int64_t shift = int64_t{tap} * axis.dilation - axis.padding;
    if (!is_backward_) {
      if (const int64_t source = position * axis.stride + shift; source >= 0 && source < axis.input)
        taps.emplace_back(source, tap);
    } else if (const int64_t start = position - shift;
               start >= 0 && start % axis.stride == 0 && start / axis.stride < axis.output) {
      taps.emplace_back(start / axis.stride, tap);
    }
  }
  if (is_backward_) std::ranges::reverse(taps);
}

void TapRuns::for_each(int64_t begin, int64_t end, const std::function<void(const PixelRun&)>& visit) const {
  const int64_t channels = to_.shape[1];
  const bool slides = window_.width.stride == 1 && window_.width.dilation == 1;
  AxisTaps rows;
  std::vector<Tap> taps;
  for (int64_t unit = begin; unit < end; ++unit) {
    const int64_t line = unit / std::ssize(parts_);
    const float* image = from_.as<float>() + line / to_.shape[2] * from_.shape[2] * from_.shape[3] * channels;
    find_taps(window_.height, line % to_.shape[2], rows);
    for (const Columns& columns : parts_[unit % parts_.size()]) {
      taps.resize(rows.size() * columns.taps.size());
      Tap* tap = taps.data();
      for (const auto& [y, row] : rows) {
        for (const auto& [x, column] : columns.taps)
          *tap++ = {(y * from_.shape[3] + x) * channels, (row * window_.width.kernel + column) * channels};
      }
      visit({image, from_step_ * channels, to_.as<float>() + (line * to_.shape[3] + columns.first) * channels,
             to_step_ * channels, columns.count, channels, taps, slides ? std::ssize(columns.taps) : 1});
    }
  }
}

}  // namespace spool::cpu
