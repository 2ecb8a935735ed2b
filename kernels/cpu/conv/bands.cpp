#include "kernels/cpu/conv/bands.h"

#include <algorithm>

namespace spool::cpu {
namespace {

/// How many positions some consecutive windows cover.
int64_t reach(const WindowAxis& axis, int64_t windows) { return (windows - 1) * axis.stride + axis.extent(); }

bool stays_inside(const WindowAxis& axis) {
  return axis.padding <= 0 && reach(axis, axis.output) - axis.padding <= axis.input;
}

}  // namespace

Banding::Banding(const Window& window, const View& images, int64_t most_pixels, int threads)
    : lines_(images.shape[0] * window.height.output), width_(window.width.output) {
  constexpr int64_t kCachedFloats = 48 << 10;
  constexpr int64_t kFewestPixels = 96;
  const int64_t per_pixel = images.shape[1] * window.height.stride * window.width.stride;
  const int64_t pixels = std::clamp(kCachedFloats / per_pixel, kFewestPixels, most_pixels);
  parts_ = std::max<int64_t>(width_ / pixels, 1);
  if (lines_ * parts_ < int64_t{4} * threads && lines_ * parts_ % threads != 0 && width_ / (parts_ * threads) >= 24)
    parts_ *= threads;
  most_lines_ = parts_ > 1 ? 1 : std::min(ceil_div(pixels, width_), lines_);
}

BandInput::BandInput(const Window& window, const View& images, const Banding& banding, Runner& runner)
    : window_(window), images_(images), channels_(images.shape[1]), line_stride_(images.shape[3] * channels_) {
  if (stays_inside(window.height) && stays_inside(window.width)) return;
  line_stride_ = reach(window.width, banding.most_columns()) * channels_;
  const int64_t most_images = std::min(banding.most_lines(), ceil_div(banding.most_lines(), window.height.output) + 1);
  const int64_t most_lines = banding.most_lines() * window.height.stride + most_images * window.height.extent();
  copy_ = runner.scratch(DType::f32, {most_lines, line_stride_}).as<float>();
}

void BandInput::load(const Band& band) {
  const auto& [height, width, groups, unused] = window_;
  const int64_t image_line = images_.shape[3] * channels_;
  const int64_t left = band.first_column * width.stride - width.padding;
  data_ = copy_ != nullptr ? copy_ : images_.as<float>();
  lines_.clear();
  int64_t copied = 0;
  for (int64_t line = band.first_line; line < band.first_line + band.lines;) {
    // The part of the band that lies in one image.
    const int64_t image = line / height.output * height.input * image_line;
    const int64_t count = std::min(band.first_line + band.lines - line, height.output - line % height.output);
    const int64_t top = line % height.output * height.stride - height.padding;
    const int64_t start = copy_ != nullptr ? copied : image + top * image_line + left * channels_;
    for (int64_t index = 0; index < count; ++index) lines_.push_back(start + index * height.stride * line_stride_);
    for (int64_t y = top; copy_ != nullptr && y < top + reach(height, count); ++y, copied += line_stride_) {
      // With dilation, most lines under a band may lie between its taps.
      if (count == 1 && (y - top) % height.dilation != 0) continue;
      const bool is_inside = y >= 0 && y < height.input;
      copy_line(is_inside ? images_.as<float>() + image + y * image_line : nullptr, left, reach(width, band.columns),
                copy_ + copied);
    }
    line += count;
  }
}

void BandInput::copy_line(const float* line, int64_t first, int64_t count, float* to) const {
  const int64_t begin = std::clamp<int64_t>(-first, 0, count);
  const int64_t end = line == nullptr ? begin : std::clamp<int64_t>(window_.width.input - first, begin, count);
  std::fill(to, to + begin * channels_, 0.0F);
  if (end > begin) std::copy_n(line + (first + begin) * channels_, (end - begin) * channels_, to + begin * channels_);
  std::fill(to + end * channels_, to + count * channels_, 0.0F);
}

}  // namespace spool::cpu
