#include <algorithm>
#include <cmath>

#include "onnx/export/tracer.h"
#include "spool/ops/creation.h"
#include "spool/ops/indexing.h"
#include "spool/ops/reduction.h"
#include "src/ops/attributes.h"
#include "src/ops/elementwise/pointwise.h"
#include "src/ops/indexing/indexing.h"
#include "src/ops/spatial/resampling.h"

// `interpolate` is one Resize node wherever runtimes then give Spool's results. Otherwise the graph computes which
// elements to take, and their weights.

namespace spool::onnx {
namespace {

using Entry = ExportMode::Entry;

/// Runtimes compute places in single precision, which cannot tell elements apart much beyond this.
constexpr int64_t kLargestExactSize = 1 << 22;
constexpr int64_t kMostPlacesCompared = 1 << 12;

struct Axis {
  int64_t input;
  int64_t output;
};

// ONNX would align the corners of a size that it has not rounded.
bool uses_scales(const Resizing& options) { return options.scale_factor > 0 && !options.align_corners; }

/// Runtimes divide by the scale where Spool multiplies by the step, so they may round to the other neighbour.
bool has_same_neighbours(const Axis& axis, const Resizing& options) {
  const auto [input, output] = axis;
  const float scale = uses_scales(options) ? static_cast<float>(options.scale_factor)
                                           : static_cast<float>(output) / static_cast<float>(input);
  const double step = resampling_step(input, output, options.scale_factor);
  if (int exponent = 0; std::frexp(step, &exponent) == 0.5) return true;
  const auto last = static_cast<float>(input - 1);
  for (int64_t index = 0; index < std::min(output, kMostPlacesCompared); ++index) {
    const bool floors = options.mode == Interpolation::nearest;
    const float centre = static_cast<float>(index) + (floors ? 0 : 0.5F);
    const float theirs = floors ? std::floor(centre / scale) : std::round(centre / scale - 0.5F);
    if (std::clamp(theirs, 0.0F, last) != std::min(std::floor(centre * static_cast<float>(step)), last)) return false;
  }
  return true;
}

bool fits_resize(const Tensor& x, const Tensor& result, const Resizing& options) {
  if (options.antialias || (options.mode == Interpolation::cubic && x.dim() != 4)) return false;
  if (!is_nearest(options.mode) && !is_floating(x.dtype())) return false;
  for (int index = 2; index < x.dim(); ++index) {
    const Axis axis{x.size(index), result.size(index)};
    if (is_nearest(options.mode) && !has_same_neighbours(axis, options)) return false;
    if (!uses_scales(options) || std::max(axis.input, axis.output) > kLargestExactSize) continue;
    const float size = static_cast<float>(options.scale_factor) * static_cast<float>(axis.input);
    // Runtimes leave an axis as it is if its size stays.
    const bool is_skipped = axis.input == axis.output && axis.input > 1 && options.scale_factor != 1;
    if (static_cast<int64_t>(size) != axis.output || is_skipped) return false;
  }
  return true;
}

std::string resize(Tracer& graph, const Entry& op) {
  const auto& options = op.attributes.as<Resizing>();
  constexpr std::array kModes{"nearest", "nearest", "linear", "cubic"};
  const bool floors = options.mode == Interpolation::nearest;
  const char* coordinates = options.align_corners ? "align_corners" : "half_pixel";
  Names inputs{graph.value(op.inputs[0]), ""};
  if (uses_scales(options)) {
    std::vector<Number> scales(op.inputs[0].dim(), options.scale_factor);
    scales[0] = scales[1] = 1.0;
    inputs.push_back(graph.numbers(scales, DType::f32, false));
  } else {
    inputs.insert(inputs.end(), {"", graph.integers(op.outputs[0].shape())});
  }
  return graph.node("Resize", inputs,
                    {{"mode", std::string(kModes.at(static_cast<int>(options.mode)))},
                     {"coordinate_transformation_mode", std::string(floors ? "asymmetric" : coordinates)},
                     {"nearest_mode", std::string(floors ? "floor" : "round_prefer_ceil")}});
}

Tensor weights_at(const Tensor& distance, const Resizing& options) {
  const Tensor x = abs(distance);
  if (options.mode == Interpolation::linear) return maximum(1 - x, 0);
  const double a = options.antialias ? kAntialiasedCubicCoefficient : Filter().cubic_coefficient;
  return where(x <= 1, cubic_within_one(x, a), where(x < 2, cubic_beyond_one(x, a), 0));
}

struct Taps {
  Tensor positions;    ///< [outputs] for a nearest mode, else [outputs, taps].
  Tensor shares = {};  ///< In f64.
};

/// What `interpolate` computes on the host, in ops.
Taps taps_for(const Axis& axis, const Resizing& options, Device device) {
  const TensorOptions reals{DType::f64, device};
  const Tensor input = full({}, axis.input, reals);
  const Tensor output = full({}, axis.output, reals);
  const Tensor step = options.scale_factor > 0 ? full({}, 1 / options.scale_factor, reals) : input / output;
  const Tensor indices = arange(axis.output, reals);
  const Tensor centres = options.mode == Interpolation::nearest ? indices : indices + 0.5;
  if (is_nearest(options.mode))
    return {minimum((centres.to(DType::f32) * step.to(DType::f32)).to(DType::i64), axis.input - 1)};

  const Tensor places =
      (options.align_corners ? indices * ((input - 1) / maximum(output - 1, 1)) : centres * step - 0.5).unsqueeze(1);
  const int64_t radius = options.mode == Interpolation::cubic ? 2 : 1;
  const Tensor stretch = options.antialias ? maximum(step, 1) : full({}, 1, reals);
  const int64_t whole_step =
      options.scale_factor > 0 ? static_cast<int64_t>(1 / options.scale_factor) : axis.input / axis.output;
  const Tensor wanted =
      floor(places - stretch * radius) + 1 + arange(2 * radius * (options.antialias ? whole_step + 1 : 1), reals);
  const Tensor inside = minimum(maximum(wanted, 0), input - 1);
  Tensor weights = weights_at((wanted - places) / stretch, options);
  if (options.antialias) weights = weights * (inside == wanted);
  return {inside.to(DType::i64), weights / sum(weights, 1, {.keepdim = true})};
}

Tensor gathered(Tracer& graph, const Entry& op) {
  const auto& options = op.attributes.as<Resizing>();
  Tensor x = op.inputs[0];
  const DType dtype = resampling_dtype(x.dtype(), options.mode);
  for (int index = x.dim() - 1; index >= 2; --index) {
    const Axis axis{x.size(index), op.outputs[0].size(index)};
    const Taps taps = graph.traced_unless(graph.are_fixed_sizes(Shape{axis.input, axis.output}), [&] {
      Taps found = taps_for(axis, options, x.device());
      if (found.shares.defined()) found.shares = found.shares.to(dtype);
      while (found.shares.defined() && found.shares.dim() + index <= x.dim()) found.shares = found.shares.unsqueeze(-1);
      return found;
    });
    x = graph.traced([&] {
      const Tensor values = take(x.to(dtype), index, taps.positions);
      return taps.shares.defined() ? sum(weighted(values, taps.shares), index + 1) : values;
    });
  }
  return graph.traced([&] { return rounded_to(x, op.outputs[0].dtype()); });
}

Names interpolate(Tracer& graph, const Entry& op) {
  const auto& options = op.attributes.as<Resizing>();
  graph.note_factor(options.scale_factor);
  if (graph.at_every_size(fits_resize(op.inputs[0], op.outputs[0], options))) return {resize(graph, op)};
  return {graph.value(gathered(graph, op))};
}

}  // namespace

Rules resize_rules() { return {{"interpolate", interpolate}}; }

}  // namespace spool::onnx
