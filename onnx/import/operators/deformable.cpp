#include <utility>

#include "onnx/import/operators/common.h"
#include "spool/ops/creation.h"
#include "spool/ops/indexing.h"
#include "spool/ops/matmul.h"
#include "src/ops/elementwise/pointwise.h"
#include "src/ops/spatial/windows.h"

// DeformConv: each tap of each window is sampled at a place of its own, and the samples go into one matmul.

namespace spool::onnx::imported {
namespace {

using Call = const NodeCall&;

/// Where the taps lie along an axis before they are moved: [taps, windows].
Tensor usual_places(Call node, const Shape& kernel, const Shape& output, int axis) {
  const int rank = kernel.size();
  const auto setting = [&](std::string_view name, int64_t otherwise) {
    return node.integers(name, Integers(rank, otherwise)).at(axis);
  };
  const auto along = [&](int place, int64_t size) {
    return arange(size, {.device = node.device}).reshape(along_axis(place, 2 * rank, size));
  };
  Shape both = kernel;
  for (const int64_t size : output) both.push_back(size);
  const Tensor places = along(axis, kernel[axis]) * setting("dilations", 1) +
                        along(rank + axis, output[axis]) * setting("strides", 1) - setting("pads", 0);
  return places.expand(both).reshape({kernel.numel(), output.numel()});
}

Tensor deformable_convolution(Call node) {
  const Tensor x = node[0];
  const Tensor weight = node[1];
  const int rank = x.dim() - 2;
  require_spatial_axes(node.type, x, rank);
  const int64_t groups = node.integer("group", 1);
  const int64_t sets = node.integer("offset_group", 1);
  require(weight.dim() == x.dim() && node[2].dim() == x.dim() && groups > 0 && sets > 0,
          "the weight {}, the offsets {} or the groups do not fit {}", weight.shape(), node[2].shape(), x.shape());
  const Shape kernel(spatial_sizes(weight));
  Shape output(spatial_sizes(node[2]));
  const int64_t batch = x.size(0);
  const Shape sampled{batch, sets, kernel.numel(), output.numel()};
  const Tensor offsets = at_least_f32(node[2]).reshape({batch, sets, kernel.numel(), rank, output.numel()});

  // The position in the flattened image, and the share, of each element around a place.
  std::vector<std::pair<Tensor, Tensor>> corners{
      {full({}, 0, {.device = node.device}),
       node.has(4) ? node[4].reshape(sampled) : ones({}, {x.dtype(), node.device})}};
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t size = x.size(axis + 2);
    const Tensor places = clamp(offsets.select(3, axis) + usual_places(node, kernel, output, axis), -2, size + 1);
    for (const auto& [position, share] : std::exchange(corners, {})) {
      for (const int side : {0, 1}) {
        const Tensor whole = floor(places).to(DType::i64) + side;
        const Tensor within = clamp(whole, 0, size - 1);
        const Tensor nearness = side == 0 ? 1 - (places - floor(places)) : places - floor(places);
        corners.emplace_back(position * size + within, share * nearness * (within == whole));
      }
    }
  }
  const Tensor planes = x.flatten(2).reshape({batch, sets, x.size(1) / sets, Shape(spatial_sizes(x)).numel()});
  Tensor samples;
  for (const auto& [position, share] : corners) {
    const Tensor chosen = position.flatten(2).unsqueeze(2).expand({-1, -1, planes.size(2), -1});
    samples = plus_bias(gather(planes, 3, chosen) * share.flatten(2).unsqueeze(2), samples);
  }
  const int64_t depth = weight.size(1) * kernel.numel();
  const Tensor sums = matmul(weight.reshape({groups, weight.size(0) / groups, depth}),
                             samples.to(x.dtype()).reshape({batch, groups, depth, output.numel()}));
  output.insert(0, weight.size(0));
  output.insert(0, batch);
  return plus_bias(sums.reshape(output),
                   node.has(3) ? node[3].reshape(along_axis(1, x.dim(), weight.size(0))) : Tensor());
}

}  // namespace

Importers deformable_importers() {
  return {{"DeformConv", {"dilations group kernel_shape offset_group pads strides", deformable_convolution}}};
}

}  // namespace spool::onnx::imported
