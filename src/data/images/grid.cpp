#include <algorithm>

#include "spool/data/images.h"
#include "spool/grad_mode.h"
#include "spool/ops/elementwise.h"
#include "spool/ops/rearranging.h"
#include "spool/ops/reduction.h"
#include "src/core/error.h"

namespace spool::data {
namespace {

Tensor normalized(const Tensor& batch, const GridOptions& options) {
  constexpr double kLeastRange = 1e-5;
  const Tensor reals = batch.to(promote_types(batch.dtype(), DType::f32));
  if (options.value_range) {
    const auto [low, high] = *options.value_range;
    if (!(low <= high)) fail("make_grid", "the value_range from {} to {} is not ascending", low, high);
    return (clamp(reals, low, high) - low) / std::max(high - low, kLeastRange);
  }
  const Axes axes = options.scale_each ? Axes{1, 2, 3} : Axes{0, 1, 2, 3};
  const Tensor low = min(reals, axes, {.keepdim = true});
  return (reals - low) / clamp_min(max(reals, axes, {.keepdim = true}) - low, kLeastRange);
}

}  // namespace

Tensor make_grid(const Tensor& images, const GridOptions& options) {
  if (images.dim() < 2 || images.dim() > 4 || images.numel() == 0)
    fail("make_grid", "needs [count, channels, height, width] with at least one pixel, but got {}", images.shape());
  if (options.nrow < 1 || options.padding < 0)
    fail("make_grid", "nrow {} must be positive, and padding {} not negative", options.nrow, options.padding);
  if (!options.normalize && (options.value_range || options.scale_each))
    fail("make_grid", "value_range and scale_each have an effect only with .normalize = true");

  Tensor batch = detach(images);
  while (batch.dim() < 4) batch = batch.unsqueeze(0);
  if (options.normalize) batch = normalized(batch, options);
  if (batch.size(1) == 1) batch = tile(batch, {3, 1, 1});
  const std::int64_t count = batch.size(0);
  if (count == 1) return batch[0];

  // Each image gets its padding above and to the left, and blank images fill the last row.
  const std::int64_t gap = options.padding;
  const std::int64_t columns = std::min(options.nrow, count);
  const std::int64_t rows = (count + columns - 1) / columns;
  const PadOptions blank{.value = options.pad_value};
  const Tensor cells = pad(batch, {gap, 0, gap, 0, 0, 0, 0, rows * columns - count}, blank);
  const Tensor grid = cells.reshape({rows, columns, cells.size(1), cells.size(2), cells.size(3)})
                          .permute({2, 0, 3, 1, 4})
                          .reshape({cells.size(1), rows * cells.size(2), columns * cells.size(3)});
  return pad(grid, {0, gap, 0, gap}, blank);
}

}  // namespace spool::data
