#include "src/ops/spatial/resampling.h"

#include <algorithm>
#include <cmath>

#include "spool/ops/creation.h"
#include "spool/ops/indexing.h"
#include "src/ops/attributes.h"
#include "src/ops/elementwise/pointwise.h"
#include "src/ops/layout/copy.h"
#include "src/ops/spatial/windows.h"

namespace spool {
namespace {

constexpr int64_t kShortestRun = 16;
constexpr int64_t kFewestWorthTurning = 4096;

double weight_at(double distance, const Filter& filter) {
  const double x = std::abs(distance) / filter.stretch;
  if (filter.mode == Interpolation::linear) return std::max(1 - x, 0.0);
  const double a = filter.cubic_coefficient;
  if (x <= 1) return cubic_within_one(x, a);
  return x < 2 ? cubic_beyond_one(x, a) : 0;
}

std::vector<double> places_for(int64_t input, int64_t output, const InterpolateOptions& options) {
  const auto ratio = [](int64_t a, int64_t b) { return b > 0 ? static_cast<double>(a) / static_cast<double>(b) : 0; };
  const double step = resampling_step(input, output, options.scale_factor.value_or(0));
  std::vector<double> places(output);
  for (int64_t index = 0; index < output; ++index) {
    const double centre = static_cast<double>(index) + (options.mode == Interpolation::nearest ? 0 : 0.5);
    if (is_nearest(options.mode)) {
      // In single precision, as PyTorch decides between two neighbours.
      places[index] = std::floor(static_cast<float>(centre) * static_cast<float>(step));
    } else {
      places[index] =
          options.align_corners ? static_cast<double>(index) * ratio(input - 1, output - 1) : centre * step - 0.5;
    }
  }
  return places;
}

Sizes output_sizes(const Tensor& x, const InterpolateOptions& options) {
  if (options.size.empty() != options.scale_factor.has_value())
    fail("interpolate", "needs either a size or a scale factor");
  Sizes sizes = options.size;
  for (const int64_t size : options.scale_factor ? spatial_sizes(x) : Sizes()) {
    sizes.push_back(
        static_cast<int64_t>(std::fmax(std::fmin(static_cast<double>(size) * *options.scale_factor, 1e18), 0)));
  }
  return for_each_axis("interpolate", "the size", sizes, x.dim() - 2, 1);
}

}  // namespace

double resampling_step(int64_t input, int64_t output, double scale_factor) {
  return scale_factor > 0 ? 1 / scale_factor : static_cast<double>(input) / static_cast<double>(output);
}

DType resampling_dtype(DType dtype, Interpolation mode) {
  if (is_nearest(mode)) return dtype;
  if (is_floating(dtype)) return arithmetic_type(dtype);
  return size_of(dtype) > 2 ? DType::f64 : DType::f32;
}

Tensor resample(const Tensor& x, int axis, std::span<const double> places, const Filter& filter) {
  const int64_t last = x.size(axis) - 1;
  const auto count = std::ssize(places);
  const double reach = is_nearest(filter.mode) ? 0.5 : filter.stretch * (filter.mode == Interpolation::cubic ? 2 : 1);
  const auto taps = static_cast<int64_t>(std::ceil(2 * reach));
  std::vector<int64_t> positions(taps * count);
  std::vector<double> weights(taps * count);
  for (int64_t index = 0; index < count; ++index) {
    const double place = std::fmax(std::fmin(places[index], static_cast<double>(last) + reach), -reach);
    const auto first = static_cast<int64_t>(std::floor(place - reach)) + 1;
    double total = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t position = positions[tap * count + index] = std::clamp<int64_t>(first + tap, 0, last);
      if (filter.excludes_outside && position != first + tap) continue;
      total += weights[tap * count + index] = weight_at(static_cast<double>(first + tap) - place, filter);
    }
    for (int64_t tap = 0; tap < taps && total != 0; ++tap) weights[tap * count + index] /= total;
  }

  const Tensor sources = tensor(positions, {taps, count}, {.device = x.device()});
  if (is_nearest(filter.mode)) return index_select(x, axis, sources[0]);
  const Tensor shares = tensor(weights, {taps, count}, {x.dtype(), x.device()});
  Tensor result;
  for (int64_t tap = 0; tap < taps; ++tap) {
    const Tensor values = index_select(x, axis, sources[tap]);
    const Tensor share = shares[tap].reshape(along_axis(axis, x.dim(), count));
    result = tap == 0 ? weighted(values, share)
                      : fuse([](auto sum, auto a, auto b) { return sum + weighted(a, b); }, result, values, share);
  }
  return result;
}

Tensor rounded_to(const Tensor& x, DType dtype) {
  if (is_floating(dtype) || !is_floating(x.dtype())) return x.to(dtype);
  // A cubic overshoots, and must not wrap around.
  const double end = std::ldexp(1, 8 * size_of(dtype) - (dtype > DType::u8 ? 1 : 0));
  const double largest = std::min(end - 1, std::nextafter(end, 0));
  return round(clamp(x, dtype > DType::u8 ? -end : 0, largest)).to(dtype);
}

Tensor interpolate(const Tensor& x, const InterpolateOptions& options) {
  require_spatial_axes("interpolate", x, x.dim() - 2);
  const Sizes sizes = output_sizes(x, options);
  if (is_nearest(options.mode) ? options.align_corners || options.antialias
                               : options.align_corners && options.antialias) {
    fail("interpolate", "align_corners and antialias are for the linear and cubic modes, and exclude each other");
  }
  const Resizing resizing{options.scale_factor.value_or(0), options.mode, options.align_corners, options.antialias};
  return composite("interpolate", {x}, resizing, [&] {
    if (skips_kernels()) {
      Shape shape{x.size(0), x.size(1)};
      for (const int64_t size : sizes) shape.push_back(size);
      return without_values(blank("interpolate", shape, x.dtype(), x.device()));
    }
    // Kernels are fast on long runs of memory. Unless the channels make such runs, the last axis is therefore
    // resampled while it lies outside the others.
    const bool turns = !is_nearest(options.mode) && x.dim() > 3 && x.strides().back() < kShortestRun &&
                       x.numel() > kFewestWorthTurning;
    Axes turned = all_axes(x.dim());
    std::rotate(turned.begin() + 2, turned.end() - 1, turned.end());
    Tensor result = (turns ? copy_in_order(x, turned) : x).to(resampling_dtype(x.dtype(), options.mode));
    for (int axis = x.dim() - 1; axis >= 2; --axis) {
      if (turns && axis == x.dim() - 2) result = result.contiguous();
      const int64_t size = sizes[axis - 2];
      const double step = resampling_step(x.size(axis), size, resizing.scale_factor);
      const Filter filter = options.antialias
                                ? Filter{options.mode, kAntialiasedCubicCoefficient, std::max(step, 1.0), true}
                                : Filter{options.mode};
      result = resample(result, axis, places_for(x.size(axis), size, options), filter);
    }
    return rounded_to(result, x.dtype());
  });
}

}  // namespace spool
