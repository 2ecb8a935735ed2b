#include "spool/ops/rearranging.h"

#include <algorithm>

#include "spool/ops/creation.h"
#include "spool/ops/indexing.h"
#include "spool/ops/joining.h"
#include "src/ops/elementwise/pointwise.h"

namespace spool {
namespace {

/// Merges `axis` with a new one of `count` copies, which goes before it or after it.
Tensor repeated(std::string_view op, const Tensor& x, int axis, int64_t count, bool interleaves) {
  if (count < 0) fail(op, "a count cannot be negative, but is {}", count);
  if (at_every_size(count == 1)) return x;
  const int inserted = interleaves ? axis + 1 : axis;
  Shape shape;
  while (shape.size() <= x.dim()) shape.push_back(shape.size() == inserted ? count : -1);
  return x.unsqueeze(inserted).expand(shape).clone().flatten(axis, axis + 1);
}

Tensor triangle(std::string_view op, const Tensor& x, int64_t diagonal) {
  if (x.dim() < 2) fail(op, "needs at least two axes, but the shape is {}", x.shape());
  return composite(op, {x}, diagonal, [&] {
    const TensorOptions there{.device = x.device()};
    const Tensor column = arange(x.size(-1), there);
    const Tensor edge = arange(x.size(-2), there).unsqueeze(1) + std::clamp(diagonal, -x.size(-2), x.size(-1));
    return where(op == "tril" ? column <= edge : column >= edge, x, false);
  });
}

void require_shuffle(std::string_view op, const Tensor& x, int64_t factor, bool shuffles) {
  if (x.dim() != 4 || factor < 1 || factor > 1 << 16 ||
      (shuffles ? x.size(1) % (factor * factor) : x.size(2) % factor + x.size(3) % factor) != 0) {
    fail(op, "the factor {} does not divide the images {}", factor, x.shape());
  }
}

}  // namespace

Tensor tile(const Tensor& x, const IntList& counts) {
  Tensor source = x;
  Shape all(counts);
  while (source.dim() < all.size()) source = source.unsqueeze(0);
  while (all.size() < source.dim()) all.insert(0, 1);
  return composite("tile", {source}, all, [&] {
    Tensor result = source;
    for (int axis = all.size() - 1; axis >= 0; --axis) result = repeated("tile", result, axis, all[axis], false);
    return result.is(source) ? source.clone() : result;
  });
}

Tensor repeat_interleave(const Tensor& x, int64_t count, int axis) {
  return repeated("repeat_interleave", x, resolve_axis("repeat_interleave", axis, x.dim()), count, true);
}

Tensor flip(const Tensor& x, const Axes& axes) {
  const Axes resolved = resolve_axes("flip", axes, x.dim());
  if (axes.empty()) return x.clone();
  return composite("flip", {x}, resolved, [&] {
    Tensor result = x;
    for (const int64_t axis : resolved) {
      result = index_select(result, axis, x.size(axis) - 1 - arange(x.size(axis), {.device = x.device()}));
    }
    return result;
  });
}

Tensor roll(const Tensor& x, int64_t shift, int axis) {
  const int64_t size = x.size(resolve_axis("roll", axis, x.dim()));
  // Where the shift may wrap around, the place of the cut is no simple function of the size.
  if (ExportMode::active() != nullptr && !at_every_size(-size < shift && shift < size)) {
    return index_select(x, axis, remainder(arange(size, {.device = x.device()}) - shift, size));
  }
  const int64_t cut = size == 0 ? 0 : -(shift % size);
  return cat({x.slice(axis, cut), x.slice(axis, 0, cut)}, axis);
}

Tensor tril(const Tensor& x, int64_t diagonal) { return triangle("tril", x, diagonal); }
Tensor triu(const Tensor& x, int64_t diagonal) { return triangle("triu", x, diagonal); }

Tensor diagonal(const Tensor& x, int first, int second) {
  const Axes pair = resolve_axes("diagonal", {first, second}, x.dim());
  Axes order;
  std::ranges::copy_if(all_axes(x.dim()), std::back_inserter(order),
                       [&](int64_t axis) { return std::ranges::count(pair, axis) == 0; });
  std::ranges::copy(pair, std::back_inserter(order));
  const int64_t columns = x.size(second);
  return x.permute(order).slice(-2, 0, columns).flatten(-2).slice(-1, 0, kEnd, columns + 1);
}

Tensor pixel_shuffle(const Tensor& x, int64_t factor) {
  require_shuffle("pixel_shuffle", x, factor, true);
  const Shape blocks{x.size(0), x.size(1) / (factor * factor), factor, factor, x.size(2), x.size(3)};
  return x.reshape(blocks)
      .permute({0, 1, 4, 2, 5, 3})
      .reshape({blocks[0], blocks[1], blocks[4] * factor, blocks[5] * factor});
}

Tensor pixel_unshuffle(const Tensor& x, int64_t factor) {
  require_shuffle("pixel_unshuffle", x, factor, false);
  const Shape blocks{x.size(0), x.size(1), x.size(2) / factor, factor, x.size(3) / factor, factor};
  return x.reshape(blocks).permute({0, 1, 3, 5, 2, 4}).flatten(1, 3);
}

}  // namespace spool
