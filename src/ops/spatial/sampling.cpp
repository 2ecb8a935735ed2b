#include "spool/ops/sampling.h"

#include <algorithm>
#include <utility>

#include "spool/ops/creation.h"
#include "spool/ops/indexing.h"
#include "src/ops/autocast.h"
#include "src/ops/checks.h"
#include "src/ops/elementwise/pointwise.h"
#include "src/ops/spatial/windows.h"

// A sample is a weighted sum of the elements around its place. Each axis contributes one, two or four taps, and every
// combination of them is one gather from the flattened image.

namespace spool {
namespace {

constexpr std::string_view kName = "grid_sample";

/// An element that each sample takes, and its weight. Both are [batch, 1, samples].
struct Tap {
  Tensor position;
  Tensor weight;
};

// An element with the weight 0 is left out, even if it is infinite: outside the image, it only stands in for a zero.
constexpr auto kAddTap = [](auto total, auto element, auto weight) { return total + weighted(element, weight); };

constexpr ElementwiseOp kAccumulate({
    .name = kName,
    .program = []() -> const Program& { return program_of<3>(kAddTap); },
    .saves = {.inputs = 0b110},
    .gradients = {[](const Tensor& grad, const Saved& /*saved*/) { return grad; },
                  [](const Tensor& grad, const Saved& saved) { return weighted(grad, saved.input(2)); },
                  [](const Tensor& grad, const Saved& saved) { return grad * saved.input(1); }},
});

/// Likewise, a tap that is outside along one axis passes no gradient to the others.
constexpr FunctionOp kJointWeight{kName, [](auto a, auto b) { return a * b; },
                                  [](auto grad, auto /*a*/, auto b) { return weighted(grad, b); },
                                  [](auto grad, auto a, auto /*b*/) { return weighted(grad, a); }};

Tensor add_tap(const Operand& total, const Tensor& elements, const Tensor& weight) {
  if (ExportMode::active() != nullptr) return total + weighted(elements, weight);
  return apply(kAccumulate, {total.tensor(), elements, weight});
}

/// From coordinates between -1 and 1 to positions along an axis, within the range of i64.
Tensor places_along(const Tensor& coordinates, int64_t size, const GridSampleOptions& options) {
  const auto stretch = [](auto coordinate, auto extent, auto shift) {
    return minimum(maximum(((coordinate + 1) * extent - shift) / 2, -1e15), 1e15);
  };
  const int shift = options.align_corners ? 0 : 1;
  Tensor places = fuse(stretch, at_least_f32(coordinates), size - 1 + shift, shift);
  if (options.padding_mode == GridPadding::zeros || options.mode != Interpolation::linear) return places;
  // On the border itself, the gradient is that of the outside or, in a mirror, the mean of both sides.
  const auto flatten_ends = [](auto place, auto last) {
    return where(place == 0, 0, where(place == last, last, place));
  };
  if (options.padding_mode == GridPadding::reflection) return fuse(flatten_ends, places, size - 1);
  const auto confine = [](auto place, auto last) { return where(place <= 0, 0, where(last <= place, last, place)); };
  return fuse(confine, places, size - 1);
}

/// The weights of the elements from the one below a place on, or for `cubic` from the one below that.
Tensors weights_at(const Tensor& fraction, Interpolation mode) {
  if (mode == Interpolation::nearest) return {fuse([](auto t) { return where(t == t, 1, t); }, fraction)};
  if (mode == Interpolation::linear) return {1 - fraction, fraction};
  const auto inner = [](auto t) { return (1.25 * t - 2.25) * square(t) + 1; };
  const auto outer = [](auto t) { return -0.75 * t * square(1 - t); };
  const Tensor rest = 1 - fraction;
  return {fuse(outer, fraction), fuse(inner, fraction), fuse(inner, rest), fuse(outer, rest)};
}

Tensor reflected(const Tensor& positions, int64_t size, bool aligns) {
  const int64_t period = aligns ? std::max<int64_t>(2 * size - 2, 1) : 2 * size;
  const Tensor within = remainder(positions, period);
  return minimum(within, period - (aligns ? 0 : 1) - within);
}

std::vector<Tap> taps_along(const Tensor& coordinates, int64_t size, const GridSampleOptions& options) {
  const Tensor places = places_along(coordinates, size, options);
  const Tensor whole = options.mode == Interpolation::nearest ? round(detach(places)) : floor(detach(places));
  const Tensor start = fuse_to(DType::i64, [](auto place) { return where(place == place, place, 0); }, whole);
  std::vector<Tap> taps;
  for (int offset = options.mode == Interpolation::cubic ? -1 : 0;
       const Tensor& weight : weights_at(places - whole, options.mode)) {
    const Tensor position = offset == 0 ? start : start + offset;
    ++offset;
    const Tensor within = options.padding_mode == GridPadding::reflection
                              ? reflected(position, size, options.align_corners)
                              : clamp(position, 0, size - 1);
    taps.push_back(
        {within, options.padding_mode == GridPadding::zeros ? where(within == position, weight, 0) : weight});
  }
  return taps;
}

}  // namespace

Tensor grid_sample(const Tensor& x, const Tensor& grid, const GridSampleOptions& options) {
  const int rank = x.dim() - 2;
  require_spatial_axes(kName, x, rank);
  require_floating(kName, x);
  if (dtype_for_statistics(x) != dtype_for_statistics(grid)) require_same_dtype(kName, x, grid);
  if (grid.dim() != x.dim() || grid.size(0) != x.size(0) || grid.size(-1) != rank)
    fail(kName, "the grid for {} must be [batch, {} sizes, {}], but is {}", x.shape(), rank, rank, grid.shape());
  if (options.mode == Interpolation::nearest_exact) fail(kName, "the mode must be nearest, linear or cubic");
  const OriginScope origin(kName);

  const auto taps_of = [&](int axis) {
    // A place lists the last axis first.
    return taps_along(grid.select(-1, rank - 1 - axis).flatten(1).unsqueeze(1), x.size(axis + 2), options);
  };
  const auto descend = [](auto outer, auto size, auto inner) { return outer * size + inner; };
  std::vector<Tap> corners = taps_of(0);
  for (int axis = 1; axis < rank; ++axis) {
    const std::vector<Tap> taps = taps_of(axis);
    for (const Tap& corner : std::exchange(corners, {})) {
      for (const Tap& tap : taps)
        corners.push_back(
            {fuse(descend, corner.position, x.size(axis + 2), tap.position), kJointWeight(corner.weight, tap.weight)});
    }
  }

  const Tensor image = x.flatten(2);
  Tensor total;
  for (const auto& [position, weight] : corners) {
    const Tensor elements = gather(image, 2, position.expand({-1, x.size(1), -1}));
    total = add_tap(total.defined() ? Operand(total) : Operand(0), elements, weight);
  }
  Shape shape = grid.shape();
  shape.erase(rank + 1);
  shape.insert(1, x.size(1));
  return total.reshape(shape).to(dtype_for_statistics(x));
}

Tensor affine_grid(const Tensor& theta, const Shape& shape, const AffineGridOptions& options) {
  const int rank = shape.size() - 2;
  require_floating("affine_grid", theta);
  if (rank < 1 || rank > 3) fail("affine_grid", "the shape must have one to three spatial axes, but is {}", shape);
  require_shape("affine_grid", "theta", theta, {shape[0], rank, rank + 1});
  const OriginScope origin("affine_grid");
  Shape per_sample = along_axis(0, rank + 2, shape[0]);
  per_sample.back() = rank;
  const auto column = [&](int index) { return at_least_f32(theta).select(2, index).reshape(per_sample); };
  Tensor grid = column(rank);
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t size = shape[axis + 2];
    const Tensor centred = 2 * arange(size, {grid.dtype(), grid.device()}) - (size - 1);
    const Tensor coordinates = centred / (options.align_corners ? std::max<int64_t>(size - 1, 1) : size);
    grid = grid + coordinates.reshape(along_axis(axis + 1, rank + 2, size)) * column(rank - 1 - axis);
  }
  return grid.to(dtype_for_statistics(theta));
}

}  // namespace spool
