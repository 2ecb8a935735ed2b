#include <algorithm>
#include <cmath>
#include <tuple>

#include "onnx/import/node_call.h"
#include "spool/ops/creation.h"
#include "spool/ops/elementwise.h"
#include "spool/ops/sampling.h"
#include "src/ops/spatial/resampling.h"

namespace spool::onnx::imported {
namespace {

using Call = const NodeCall&;

/// How one axis is resized.
struct Stretch {
  int64_t input;
  int64_t output;
  double scale;
  double start = 0;  ///< Of the part that tf_crop_and_resize takes, from 0 to 1.
  double end = 1;
  /// For the nearest element by a given scale. That is an f32, so only an f32 quotient makes 6 / 0.3 come to 20.
  bool divides_in_f32 = false;

  double unscaled(double place) const { return divides_in_f32 ? static_cast<float>(place / scale) : place / scale; }
};

enum class Mapping : std::uint8_t { half_pixel, asymmetric, align_corners, pytorch, symmetric, crop, shifted };

double place_of(double index, const Stretch& axis, Mapping mapping) {
  const auto input = static_cast<double>(axis.input);
  const double exact = axis.scale * input;  // The output's size before it is rounded.
  const double centered = axis.unscaled(index + 0.5) - 0.5;
  const double share = axis.output > 1 ? index / (exact - 1) : 0;
  switch (mapping) {
    case Mapping::asymmetric:
      return axis.unscaled(index);
    case Mapping::align_corners:
      return share * (input - 1);
    case Mapping::pytorch:
      return axis.output > 1 ? centered : 0;
    case Mapping::symmetric:
      return input / 2 * (1 - static_cast<double>(axis.output) / exact) + centered;
    case Mapping::crop:
      return std::lerp(axis.start, axis.end, axis.output > 1 ? share : 0.5) * (input - 1);
    case Mapping::shifted:
      return centered + 0.5;
    default:
      return centered;
  }
}

std::vector<Stretch> stretches_of(Call node, const Tensor& x, const Axes& axes) {
  const int scales_input = node.opset < 11 ? 1 : 2;
  const Reals scales =
      node.has(scales_input) ? node.reals(scales_input) : (node.has("scales") ? node.get<Reals>("scales") : Reals());
  const Integers sizes = node.has(3) ? node.integers(3) : Integers();
  require(std::ssize(sizes.empty() ? scales : Reals(sizes.size())) == axes.size(),
          "it needs a scale or a size for each of {} axes", axes.size());
  std::vector<Stretch> all;
  for (int index = 0; index < axes.size(); ++index) {
    const int64_t input = x.size(axes[index]);
    all.push_back({input, sizes.empty() ? 0 : sizes[index],
                   sizes.empty() ? scales[index] : static_cast<double>(sizes[index]) / static_cast<double>(input)});
  }
  const int policy =
      sizes.empty() ? 0 : node.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  const auto [least, most] =
      all.empty() ? std::ranges::minmax_result<Stretch>() : std::ranges::minmax(all, {}, &Stretch::scale);
  for (Stretch& axis : all) {
    axis.divides_in_f32 = sizes.empty() && (!node.has("mode") || node.get<std::string>("mode") == "nearest");
    if (policy != 0) axis.scale = (policy == 1 ? least : most).scale;
    const double exact = axis.scale * static_cast<double>(axis.input);
    require(axis.input == 0 || (exact >= 0 && exact < 1 << 29), "a scale or a size is out of range");
    // The product of a float scale is rounded as a float first, as in runtimes.
    if (sizes.empty() || policy != 0)
      axis.output = static_cast<int64_t>(policy != 0 ? exact + 0.5 : static_cast<float>(exact));
  }
  return all;
}

double nearest_place(double place, const Stretch& axis, int rounding) {
  // A tie that is exact on paper may be off by the rounding of a quotient of sizes.
  const bool is_tie = !axis.divides_in_f32 && std::abs(2 * place - std::round(2 * place)) < 1e-6;
  const double snapped = is_tie ? std::round(2 * place) / 2 : place;
  return std::array{std::ceil(snapped - 0.5), std::floor(snapped + 0.5), std::floor(snapped), std::ceil(snapped)}.at(
      rounding);
}

Tensor resize(Call node) {
  const Tensor x = node[0];
  const Axes axes =
      node.has("axes") ? resolve_axes("Resize", Axes(node.get<Integers>("axes")), x.dim()) : all_axes(x.dim());
  const int mode = node.choice("mode", {"nearest", "linear", "cubic", "bilinear"});
  const auto mapping =
      node.opset < 11
          ? Mapping::asymmetric
          : static_cast<Mapping>(node.choice("coordinate_transformation_mode",
                                             {"half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel",
                                              "half_pixel_symmetric", "tf_crop_and_resize", "tf_half_pixel_for_nn"}));
  const int rounding = node.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  const Reals region = mapping == Mapping::crop ? node.reals(1) : Reals();
  require(mapping != Mapping::crop || std::ssize(region) == 2 * axes.size(),
          "roi needs a start and an end for each axis");

  Tensor result = mode == 0 ? x : x.to(x.dtype() == DType::f32 ? DType::f32 : DType::f64);
  Tensor is_inside = full({}, true, {.device = node.device});
  for (int index = 0; Stretch stretch : stretches_of(node, x, axes)) {
    const int axis = axes[index];
    if (!region.empty()) std::tie(stretch.start, stretch.end) = std::tie(region[index], region[index + axes.size()]);
    ++index;
    if (stretch.input == 0 || (stretch.scale == 1 && stretch.start == 0 && stretch.end == 1)) continue;
    Reals places(stretch.output);
    std::vector<bool> inside;
    for (double position = 0; double& place : places) {
      place = place_of(position++, stretch, mapping);
      inside.push_back(place >= 0 && place <= static_cast<double>(stretch.input - 1));
      // Before opset 11, enlarging rounds down and shrinking up.
      if (mode == 0) place = nearest_place(place, stretch, node.opset >= 11 ? rounding : (stretch.scale < 1 ? 3 : 2));
    }
    const Filter filter{mode == 0 ? Interpolation::nearest : (mode == 2 ? Interpolation::cubic : Interpolation::linear),
                        node.real("cubic_coeff_a", -0.75),
                        node.flag("antialias") && stretch.output > 0 ? std::max(1 / stretch.scale, 1.0) : 1,
                        node.flag("exclude_outside")};
    result = resample(result, axis, places, filter);
    if (!region.empty())
      is_inside = is_inside & tensor(inside, along_axis(axis, x.dim(), stretch.output), {.device = node.device});
  }
  return rounded_to(region.empty() ? result : where(is_inside, result, node.real("extrapolation_value", 0)), x.dtype());
}

Tensor sample_grid(Call node) {
  using enum Interpolation;
  const int mode = node.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const auto padding = static_cast<GridPadding>(node.choice("padding_mode", {"zeros", "border", "reflection"}));
  const Tensor x = node[0];
  // ONNX also samples integers, and lets the grid have a dtype of its own.
  const DType dtype = promote_types(x.dtype(), node[1].dtype());
  return grid_sample(x.to(dtype), node[1].to(dtype),
                     {std::array{linear, linear, nearest, cubic, cubic}.at(mode), padding, node.flag("align_corners")})
      .to(x.dtype());
}

}  // namespace

Importers resampling_importers() {
  return {
      {"Resize",
       {"antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
        "keep_aspect_ratio_policy mode nearest_mode",
        resize}},
      {"Upsample", {"mode scales", resize}},
      {"GridSample", {"align_corners mode padding_mode", sample_grid}},
  };
}

}  // namespace spool::onnx::imported
