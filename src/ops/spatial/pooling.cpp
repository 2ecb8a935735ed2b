#include "src/ops/spatial/pooling.h"

#include <algorithm>

#include "spool/ops/creation.h"
#include "spool/ops/indexing.h"
#include "spool/ops/ordering.h"
#include "spool/ops/reduction.h"
#include "src/ops/checks.h"
#include "src/ops/elementwise/pointwise.h"
#include "src/ops/indexing/indexing.h"
#include "src/ops/reduction/reduction.h"
#include "src/ops/reduction/spread.h"
#include "src/ops/spatial/planar_pooling.h"
#include "src/ops/spatial/windows.h"

// Maxima and averages can be taken an axis at a time, so a volume is pooled as images, and then in depth.

namespace spool {
namespace {

using Names = std::array<std::string_view, 3>;

std::string_view name_for(const Names& names, int rank) { return names.at(std::clamp(rank, 1, 3) - 1); }

/// The window along the depth of [batch, channels, depth, height * width].
Window depth_window(const Windows& windows) {
  const int pixels = windows.all_axes[1].output * windows.all_axes[2].output;
  return {windows.all_axes[0], {.input = pixels, .output = pixels}, 1, windows.count_padding};
}

template <class PoolPlanes>
Tensor pool(const Tensor& x, const Windows& windows, PoolPlanes pool_planes) {
  if (windows.rank == 1) return pool_planes(x.unsqueeze(2), windows.plane()).squeeze(2);
  if (windows.rank == 2) return pool_planes(x, windows.plane());
  const auto& [depth, height, width] = windows.all_axes;
  const Tensor slices = pool_planes(x.flatten(1, 2), windows.plane());
  return pool_planes(slices.reshape({x.size(0), x.size(1), depth.input, int64_t{height.output} * width.output}),
                     depth_window(windows))
      .reshape({x.size(0), x.size(1), depth.output, height.output, width.output});
}

Tensor as_reals(const Tensor& x) {
  if (is_floating(x.dtype())) return x;
  return x.to(size_of(x.dtype()) <= 2 ? DType::f32 : DType::f64);
}

Tensor maxima(const Tensor& x, const Windows& windows) {
  const auto planes = [](const Tensor& images, const Window& window) { return max_pool_planes(images, window)[0]; };
  if (x.dtype() != DType::i64) return pool(as_reals(x), windows, planes).to(x.dtype());
  // No floating-point dtype holds every i64, but one holds their ranks.
  const Tensor sorted = sort(x.flatten()).values;
  return take(sorted, 0, pool(as_reals(searchsorted(sorted, x)), windows, planes).to(DType::i64));
}

/// What the sum of each window is divided by, in the shape of the output's spatial axes.
Tensor divisors(const Windows& windows, Device device) {
  Tensor product = full({}, 1, {.device = device});
  for (const WindowAxis& axis : windows.axes()) {
    std::vector<int64_t> counts;
    for (int index = 0; index < axis.output; ++index) {
      const WindowAxis::Taps taps = axis.taps(index);
      counts.push_back(axis.count(windows.count_padding != 0 ? taps.padded_extent : taps.end - taps.first));
    }
    product = product.unsqueeze(-1) * tensor(counts, {axis.output}, {.device = device});
  }
  return product;
}

/// Sums the upper and the lower 32 bits apart, which f64 does exactly, and divides as one does by hand.
Tensor averages_of_i64(const Tensor& x, const Windows& windows) {
  constexpr int64_t kBase = int64_t{1} << 32;
  const Tensor counts = divisors(windows, x.device());
  const auto sums = [&](const Tensor& digits) {
    return round(pool(as_reals(digits), windows, average_pool_planes) * counts).to(DType::i64);
  };
  const Tensor upper = sums(floor_divide(x, kBase));
  const Tensor lower = remainder(upper, counts) * kBase + sums(remainder(x, kBase));
  const Tensor floored = floor_divide(upper, counts) * kBase + floor_divide(lower, counts);
  return floored + logical_and(floored < 0, remainder(lower, counts));
}

Tensor averages(const Tensor& x, const Windows& windows) {
  if (is_floating(x.dtype())) return pool(x, windows, average_pool_planes);
  if (x.dtype() == DType::i64) return averages_of_i64(x, windows);
  // An average of averages may fall just short of the integer that it should be.
  return (pool(x.to(DType::f64), windows, average_pool_planes) * (1 + 1e-14)).to(x.dtype());
}

Windows pooling_windows(std::string_view op, const Tensor& x, int rank, WindowSettings settings, bool needs_data) {
  if (settings.stride.empty()) settings.stride = settings.kernel;
  const Windows windows = slide_windows(op, x, rank, settings);
  for (const WindowAxis& axis : windows.axes()) {
    // Only a window that starts in the padding can miss the data, so the middle ones need no look.
    const auto next = [&](int index) {
      return index * axis.stride < axis.padding ? index + 1 : std::max(index + 1, axis.output - 1);
    };
    for (int index = 0; needs_data && index < axis.output; index = next(index)) {
      if (axis.taps(index).first >= axis.taps(index).end) fail(op, "window {} holds only padding", index);
    }
  }
  return windows;
}

Windows max_windows(std::string_view op, const Tensor& x, int rank, const Sizes& kernel,
                    const MaxPoolOptions& options) {
  return pooling_windows(op, x, rank, {kernel, options.stride, options.padding, options.dilation, options.ceil_mode},
                         true);
}

bool is_global(const Windows& windows) {
  return std::ranges::all_of(windows.axes(), [](const WindowAxis& axis) { return axis.output == 1; });
}

constexpr Names kMaxNames{"max_pool1d", "max_pool2d", "max_pool3d"};

}  // namespace

Tensor max_pool(int rank, const Tensor& x, const Sizes& kernel, const MaxPoolOptions& options) {
  const OriginScope origin(name_for(kMaxNames, rank));
  const Windows windows = max_windows(name_for(kMaxNames, rank), x, rank, kernel, options);
  return composite("max_pool", {x}, windows, [&] { return maxima(x, windows); });
}

Tensor max_pool_positions(int rank, const Tensor& x, const Sizes& kernel, const MaxPoolOptions& options) {
  const NoGrad positions_only;
  const Windows windows = max_windows(name_for(kMaxNames, rank), x, rank, kernel, options);
  Tensor found;
  const Tensor values = pool(as_reals(x), windows, [&](const Tensor& images, const Window& window) {
    const Tensors results = max_pool_planes(images, window);
    const Tensor positions = results[1].to(DType::i64);
    if (!found.defined()) {
      found = positions;
    } else {
      const Tensor slices = floor_divide(positions, window.width.input);
      found = slices * (x.size(3) * x.size(4)) + gather(found.reshape(images.shape()), 2, slices);
    }
    return results[0];
  });
  return found.reshape(values.shape());
}

Tensor avg_pool(int rank, const Tensor& x, const Sizes& kernel, const AvgPoolOptions& options) {
  const std::string_view op = name_for({"avg_pool1d", "avg_pool2d", "avg_pool3d"}, rank);
  const OriginScope origin(op);
  Windows windows =
      pooling_windows(op, x, rank, {kernel, options.stride, options.padding, options.dilation, options.ceil_mode},
                      !options.count_include_pad);
  windows.count_padding = options.count_include_pad ? 1 : 0;
  return composite("avg_pool", {x}, windows, [&] { return averages(x, windows); });
}

Tensor lp_pool(int rank, const Tensor& x, const Sizes& kernel, const LpPoolOptions& options) {
  const std::string_view op = name_for({"lp_pool1d", "lp_pool2d", "lp_pool3d"}, rank);
  const OriginScope origin(op);
  if (!(options.p > 0 && options.p < 1e3)) fail(op, "p must be above 0 and below 1000, but is {}", options.p);
  Windows windows = pooling_windows(
      op, x, rank, {kernel, options.stride, options.padding, options.dilation, options.ceil_mode}, false);
  // With zeros to the end of the last window, every average is over a whole kernel.
  windows.count_padding = 1;
  windows.ceil_mode = 0;
  double area = 1;
  for (WindowAxis& axis : windows.axes()) {
    axis.extra_padding =
        std::max(axis.extra_padding, (axis.output - 1) * axis.stride + axis.extent() - axis.input - 2 * axis.padding);
    area *= axis.kernel;
  }
  const Tensor powers = pow(abs(with_room_for_powers(as_reals(x))), options.p);
  const Tensor means = composite("avg_pool", {powers}, windows, [&] { return averages(powers, windows); });
  return root(means * area, options.p).to(x.dtype());
}

Tensor adaptive_avg_pool(int rank, const Tensor& x, const Sizes& size) {
  const std::string_view op = name_for({"adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d"}, rank);
  const OriginScope origin(op);
  const Windows windows = adaptive_windows(op, x, rank, size);
  return composite("adaptive_avg_pool", {x}, windows, [&] {
    if (!is_global(windows) || !is_floating(x.dtype())) return averages(x, windows);
    return mean(x, axes_from(2, x.dim()), {.keepdim = true});
  });
}

Tensor adaptive_max_pool(int rank, const Tensor& x, const Sizes& size) {
  const std::string_view op = name_for({"adaptive_max_pool1d", "adaptive_max_pool2d", "adaptive_max_pool3d"}, rank);
  const OriginScope origin(op);
  const Windows windows = adaptive_windows(op, x, rank, size);
  return composite("adaptive_max_pool", {x}, windows, [&] { return maxima(x, windows); });
}

Tensor max_pool1d(const Tensor& x, const Sizes& kernel, const MaxPoolOptions& options) {
  return max_pool(1, x, kernel, options);
}
Tensor max_pool2d(const Tensor& x, const Sizes& kernel, const MaxPoolOptions& options) {
  return max_pool(2, x, kernel, options);
}
Tensor max_pool3d(const Tensor& x, const Sizes& kernel, const MaxPoolOptions& options) {
  return max_pool(3, x, kernel, options);
}

Tensor avg_pool1d(const Tensor& x, const Sizes& kernel, const AvgPoolOptions& options) {
  return avg_pool(1, x, kernel, options);
}
Tensor avg_pool2d(const Tensor& x, const Sizes& kernel, const AvgPoolOptions& options) {
  return avg_pool(2, x, kernel, options);
}
Tensor avg_pool3d(const Tensor& x, const Sizes& kernel, const AvgPoolOptions& options) {
  return avg_pool(3, x, kernel, options);
}

Tensor lp_pool1d(const Tensor& x, const Sizes& kernel, const LpPoolOptions& options) {
  return lp_pool(1, x, kernel, options);
}
Tensor lp_pool2d(const Tensor& x, const Sizes& kernel, const LpPoolOptions& options) {
  return lp_pool(2, x, kernel, options);
}
Tensor lp_pool3d(const Tensor& x, const Sizes& kernel, const LpPoolOptions& options) {
  return lp_pool(3, x, kernel, options);
}

Tensor adaptive_avg_pool1d(const Tensor& x, const Sizes& size) { return adaptive_avg_pool(1, x, size); }
Tensor adaptive_avg_pool2d(const Tensor& x, const Sizes& size) { return adaptive_avg_pool(2, x, size); }
Tensor adaptive_avg_pool3d(const Tensor& x, const Sizes& size) { return adaptive_avg_pool(3, x, size); }
Tensor adaptive_max_pool1d(const Tensor& x, const Sizes& size) { return adaptive_max_pool(1, x, size); }
Tensor adaptive_max_pool2d(const Tensor& x, const Sizes& size) { return adaptive_max_pool(2, x, size); }
Tensor adaptive_max_pool3d(const Tensor& x, const Sizes& size) { return adaptive_max_pool(3, x, size); }

}  // namespace spool
