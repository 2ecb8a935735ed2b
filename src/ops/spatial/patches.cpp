#include "spool/ops/patches.h"

#include "spool/ops/creation.h"
#include "spool/ops/elementwise.h"
#include "src/base/error.h"
#include "src/base/layout.h"
#include "src/dispatch/context.h"
#include "src/ops/indexing/indexing.h"
#include "src/ops/layout/padding.h"
#include "src/ops/spatial/windows.h"

// Sliding windows, written out: each is a list of positions, which `unfold` gathers from and `fold` adds to.

namespace spool {
namespace {

/// The patches of an image, once it has been padded.
struct Patches {
  Patches(std::string_view op, const Tensor& image, const Sizes& kernel, const UnfoldOptions& options)
      : windows(slide_windows(op, image, image.dim() - 2, {kernel, options.stride, options.padding, options.dilation})),
        padded(image.shape()) {
    for (int index = 2; const WindowAxis& axis : windows.axes()) {
      padded[index++] += 2 * int64_t{axis.padding} + axis.extra_padding;
      if (__builtin_mul_overflow(elements, axis.kernel, &elements) ||
          __builtin_mul_overflow(count, axis.output, &count))
        fail(op, "the patches of {} have more than 2^63 elements", image.shape());
    }
  }

  /// The padding, or with a sign of -1 what cuts it off again.
  Margins margins(int sign) const {
    Margins all;
    for (int index = 2; const WindowAxis& axis : windows.axes())
      all.set(index++, sign * axis.padding, sign * (axis.padding + axis.extra_padding));
    return all;
  }

  /// Where each element of each patch lies in a flattened channel: [elements, patches].
  Tensor positions(Device device) const {
    const int rank = windows.rank;
    const auto steps = [&](int axis, int64_t size, int64_t step) {
      return (arange(size, {.device = device}) * step).reshape(along_axis(axis, 2 * rank, size));
    };
    Tensor flat;
    for (int index = 0; const WindowAxis& axis : windows.axes()) {
      const Tensor own = steps(index, axis.kernel, axis.dilation) + steps(rank + index, axis.output, axis.stride);
      flat = flat.defined() ? flat * padded[index + 2] + own : own;
      ++index;
    }
    return flat.flatten(rank).flatten(0, rank - 1);
  }

  Windows windows;
  Shape padded;
  int64_t elements = 1;  ///< In each channel of a patch.
  int64_t count = 1;
};

}  // namespace

Tensor Tensor::unfold(int axis, int64_t size, int64_t step) const {
  axis = resolve_axis("unfold", axis, dim());
  if (size < 0 || size > this->size(axis) || step < 1)
    fail("unfold", "windows of {} every {} do not fit axis {} of {}", size, step, axis, shape());
  const OriginScope origin("unfold");
  const TensorOptions there{.device = device()};
  const Tensor starts = arange((this->size(axis) - size) / step + 1, there) * step;
  Axes order = all_axes(dim() + 1);
  order.erase(axis + 1);
  order.push_back(axis + 1);
  return take(*this, axis, starts.unsqueeze(1) + arange(size, there)).permute(order);
}

Tensor unfold(const Tensor& x, const Sizes& kernel, const UnfoldOptions& options) {
  const Patches patches("unfold", x, kernel, options);
  const OriginScope origin("unfold");
  return take(pad(x, patches.margins(1)).flatten(2).contiguous(), 2, patches.positions(x.device())).flatten(1, 2);
}

Tensor fold(const Tensor& patches, const Sizes& size, const Sizes& kernel, const UnfoldOptions& options) {
  const TensorOptions like{patches.dtype(), patches.device()};
  Shape plane{1, 1};
  for (const int64_t each : for_each_axis("fold", "the size", size, size.size(), 1)) plane.push_back(each);
  const Patches layout("fold", zeros({}, like).expand(plane), kernel, options);
  if (patches.dim() != 3 || patches.size(1) % layout.elements != 0 || patches.size(2) != layout.count) {
    fail("fold", "the patches of an image {} must be [batch, channels * {}, {}], but are {}", to_string(size),
         layout.elements, layout.count, patches.shape());
  }
  const OriginScope origin("fold");
  Shape shape = layout.padded;
  shape[0] = patches.size(0);
  shape[1] = patches.size(1) / layout.elements;
  const Tensor values = patches.reshape({shape[0], shape[1], layout.elements, layout.count}).flatten(2);
  const Tensor sums = index_add(zeros(shape, like).flatten(2), 2, layout.positions(like.device).flatten(), values);
  return pad(sums.reshape(shape), layout.margins(-1));
}

}  // namespace spool
