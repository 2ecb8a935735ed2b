#include <algorithm>
#include <cmath>

#include "onnx/import/node_call.h"
#include "spool/ops/creation.h"
#include "spool/ops/elementwise.h"
#include "spool/ops/joining.h"
#include "spool/ops/ordering.h"
#include "spool/ops/reduction.h"
#include "src/ops/spatial/resampling.h"

// Operators on boxes, which are read on the host.

namespace spool::onnx::imported {
namespace {

using Call = const NodeCall&;

struct Box {
  std::array<double, 2> low;
  std::array<double, 2> high;

  double area() const { return std::max(high[0] - low[0], 0.0) * std::max(high[1] - low[1], 0.0); }

  double overlap(const Box& other) const {
    const double shared = Box{{std::max(low[0], other.low[0]), std::max(low[1], other.low[1])},
                              {std::min(high[0], other.high[0]), std::min(high[1], other.high[1])}}
                              .area();
    return shared > 0 ? shared / (area() + other.area() - shared) : 0;
  }
};

Box box_from(const double* numbers, bool is_centered) {
  Box box{};
  for (const int axis : {0, 1}) {
    const double first = numbers[axis];
    const double second = numbers[axis + 2];
    box.low.at(axis) = is_centered ? first - second / 2 : std::min(first, second);
    box.high.at(axis) = is_centered ? first + second / 2 : std::max(first, second);
  }
  return box;
}

Tensor suppress(Call node) {
  const Tensor scores = node[1];
  require(scores.dim() == 3 && node[0].shape() == Shape{scores.size(0), scores.size(2), 4},
          "the boxes {} do not fit the scores {}", node[0].shape(), scores.shape());
  const int64_t count = scores.size(2);
  const int64_t most = node.has(2) ? node.integer(2) : 0;
  const auto most_overlap = static_cast<float>(node.has(3) ? node.real(3) : 0);
  const double least_score = node.has(4) ? node.real(4) : -HUGE_VAL;
  const Reals corners = node.reals(0);
  const Reals values = node.reals(1);
  const Integers order = argsort(scores, 2, {.descending = true}).to_vector<int64_t>();

  Integers chosen;
  for (int64_t row = 0; row * count < std::ssize(order); ++row) {
    const int64_t image = row / scores.size(1);
    std::vector<Box> kept;
    for (const int64_t index : std::span(order).subspan(row * count, count)) {
      if (std::ssize(kept) >= most) break;
      const Box box = box_from(&corners[4 * (image * count + index)], node.flag("center_point_box"));
      const auto hides = [&](const Box& other) { return static_cast<float>(box.overlap(other)) > most_overlap; };
      if (!(values[row * count + index] > least_score) || std::ranges::any_of(kept, hides)) continue;
      kept.push_back(box);
      chosen.insert(chosen.end(), {image, row % scores.size(1), index});
    }
  }
  return tensor(chosen, {std::ssize(chosen) / 3, 3}, {.device = node.device});
}

/// Bilinear samples within each bin of a region along one axis, which becomes [bins, samples].
Tensor sample_bins(Call node, const Tensor& x, int axis, double start, double end, int64_t bins) {
  constexpr double kMostSamples = 1 << 16;
  const bool is_shifted =
      node.opset >= 16 && node.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == 0;
  const double scale = node.real("spatial_scale", 1);
  const double length = std::max((end - start) * scale, is_shifted ? -HUGE_VAL : 1) / static_cast<double>(bins);
  const double samples = node.integer("sampling_ratio", 0) > 0 ? static_cast<double>(node.integer("sampling_ratio", 0))
                                                               : std::max(std::ceil(length), 1.0);
  require(bins > 0 && samples * static_cast<double>(bins) <= kMostSamples && x.size(axis) > 0,
          "a region needs from 1 to {} samples along an axis", kMostSamples);
  Reals places(static_cast<int64_t>(samples) * bins);
  std::vector<bool> inside;
  for (double position = 0.5; double& place : places) {
    place = start * scale - (is_shifted ? 0.5 : 0) + position++ * length / samples;
    inside.push_back(place >= -1 && place <= static_cast<double>(x.size(axis)));
  }
  const Tensor values = resample(x, axis, places, {}) *
                        tensor(inside, along_axis(axis, x.dim(), std::ssize(places)), {.device = node.device});
  Shape shape = values.shape();
  shape[axis] = static_cast<int64_t>(samples);
  shape.insert(axis, bins);
  return values.reshape(shape);
}

Tensor align_regions(Call node) {
  require(node.choice("mode", {"avg", "max"}) == 0, "Spool lacks the mode \"max\"");
  const Tensor x = node[0];
  const Reals regions = node.reals(1);
  const Integers images = node.integers(2);
  require(x.dim() == 4 && regions.size() == 4 * images.size(), "the regions {} do not fit their images",
          node[1].shape());
  const int64_t height = node.integer("output_height", 1);
  const int64_t width = node.integer("output_width", 1);
  Tensors pooled;
  for (const double* region = regions.data(); const int64_t image : images) {
    const Tensor rows = mean(sample_bins(node, x[image], 1, region[1], region[3], height), 2);
    pooled.push_back(mean(sample_bins(node, rows, 2, region[0], region[2], width), 3));
    region += 4;
  }
  return pooled.empty() ? zeros({0, x.size(1), height, width}, {x.dtype(), node.device}) : stack(pooled);
}

}  // namespace

Importers detection_importers() {
  return {
      {"NonMaxSuppression", {"center_point_box", suppress}},
      {"RoiAlign",
       {"coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale", align_regions}},
  };
}

}  // namespace spool::onnx::imported
