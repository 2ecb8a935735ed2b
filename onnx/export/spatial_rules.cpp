#include <algorithm>
#include <utility>

#include "onnx/export/tracer.h"
#include "spool/ops/creation.h"
#include "spool/ops/interpolate.h"
#include "src/ops/attributes.h"
#include "src/ops/windows.h"

// Convolution, pooling and resizing.

namespace spool::onnx {
namespace {

using Entry = Recorder::Entry;

template <class Get>
Integers each_axis(const Windows& windows, Get get) {
  Integers values;
  for (const WindowAxis& axis : windows.axes()) values.push_back(std::invoke(get, axis));
  return values;
}

bool is_dilated(const Windows& windows) { return std::ranges::max(each_axis(windows, &WindowAxis::dilation)) > 1; }

std::vector<Attribute> window_attributes(const Windows& windows, bool may_name_padding = true) {
  const Integers strides = each_axis(windows, &WindowAxis::stride);
  std::vector<Attribute> attributes{{"kernel_shape", each_axis(windows, &WindowAxis::kernel)}, {"strides", strides}};
  if (is_dilated(windows)) attributes.push_back({"dilations", each_axis(windows, &WindowAxis::dilation)});
  // With a stride, "same" depends on the input's size. Runtimes do not take it together with a dilation.
  if (may_name_padding && windows.is_same != 0 && std::ranges::max(strides) > 1 && !is_dilated(windows)) {
    attributes.push_back({"auto_pad", std::string("SAME_UPPER")});
    return attributes;
  }
  Integers pads = each_axis(windows, &WindowAxis::padding);
  for (const WindowAxis& axis : windows.axes()) pads.push_back(std::max(axis.padding + axis.extra_padding, 0));
  attributes.push_back({"pads", pads});
  return attributes;
}

Names convolution(Tracer& graph, const Entry& op) {
  const auto& windows = op.attributes.as<Windows>();
  const bool transposed = op.name == "transposed_convolution";
  std::vector<Attribute> attributes = window_attributes(windows, !transposed);
  attributes.push_back({"group", windows.groups});
  if (transposed) {
    attributes.push_back({"output_padding", each_axis(windows, [](const WindowAxis& axis) {
                            return std::max(-axis.padding - axis.extra_padding, 0);
                          })});
  }
  return {graph.node(transposed ? "ConvTranspose" : "Conv", graph.inputs(op), attributes)};
}

// Until opset 22, ONNX's ceil mode keeps a last window that starts beyond the data. Where Spool drops one, rounding
// down says the same in every opset.
int64_t ceil_mode(const Windows& windows, int opset) {
  if (windows.ceil_mode == 0 || opset >= 22) return windows.ceil_mode;
  bool drops = false;
  bool rounds_up = false;
  for (const WindowAxis& axis : windows.axes()) {
    const int64_t room = axis.input + 2 * axis.padding + axis.extra_padding - axis.extent();
    drops |= axis.output < ceil_div(room, axis.stride) + 1;
    rounds_up |= room < 0 || axis.output > room / axis.stride + 1;
  }
  if (drops && rounds_up)
    refuse("pooling in ceil mode drops a window on one axis and adds one on another, which needs opset 22");
  return drops ? 0 : 1;
}

Names pool(Tracer& graph, const Entry& op) {
  Windows windows = op.attributes.as<Windows>();
  const bool is_max = op.name == "max_pool";
  if (!is_max && is_dilated(windows) && graph.opset() < 19) refuse("average pooling with a dilation needs opset 19");
  const int64_t rounds_up = ceil_mode(windows, graph.opset());
  std::string x = graph.value(op.inputs[0]);
  // Before opset 19, ONNX Runtime would also count what overhangs the padding. So the padding becomes data.
  if (rounds_up != 0 && windows.count_padding != 0 && graph.opset() < 19) {
    Integers pads(2 * (windows.rank + 2));
    for (int index = 2; WindowAxis& axis : windows.axes()) {
      pads[index] = std::exchange(axis.padding, 0);
      pads[index + windows.rank + 2] = pads[index] + std::exchange(axis.extra_padding, 0);
      ++index;
    }
    if (std::ranges::max(pads) > 0) x = graph.node("Pad", {x, graph.integers(pads)});
    windows.count_padding = windows.is_same = 0;
  }
  std::vector<Attribute> attributes = window_attributes(windows);
  attributes.push_back({"ceil_mode", rounds_up});
  if (!is_max) attributes.push_back({"count_include_pad", windows.count_padding});
  return {graph.node(is_max ? "MaxPool" : "AveragePool", {x}, attributes)};
}

/// Gathers windows of uneven sizes along one axis, each filled up with its last element, and reduces them.
std::string pool_unevenly(Tracer& graph, const Entry& op, const std::string& x, int index, bool is_max) {
  const WindowAxis& axis = op.attributes.as<Windows>().all_axes.at(index);
  const int64_t longest = ceil_div(axis.input, axis.output) + 1;
  Integers positions;
  std::vector<double> weights;
  for (int window = 0; window < axis.output; ++window) {
    const auto [first, end, count] = axis.taps(window);
    for (int64_t position = first; position < first + longest; ++position) {
      positions.push_back(std::min<int64_t>(position, end - 1));
      weights.push_back(position < end ? 1.0 / count : 0);
    }
  }
  const std::string windows =
      graph.node("Gather", {x, graph.value(tensor(positions, {axis.output, longest}))}, {{"axis", index + 2}});
  if (is_max) return graph.reduce("ReduceMax", windows, index + 3, false);
  Shape shape = along_axis(index + 2, op.inputs[0].dim(), longest);
  shape.insert(index + 2, axis.output);
  const std::string shares = graph.value(tensor(weights, shape, {.dtype = op.inputs[0].dtype()}));
  return graph.reduce("ReduceSum", graph.node("Mul", {windows, shares}), index + 3, false);
}

Names adaptive_pool(Tracer& graph, const Entry& op) {
  Windows windows = op.attributes.as<Windows>();
  const bool is_max = op.name == "adaptive_max_pool";
  std::string x = graph.value(op.inputs[0]);
  if (std::ranges::max(each_axis(windows, &WindowAxis::output)) == 1)
    return {graph.node(is_max ? "GlobalMaxPool" : "GlobalAveragePool", {x})};
  if (std::ranges::any_of(windows.axes(), [](const WindowAxis& axis) { return axis.input % axis.output != 0; })) {
    for (int index = 0; index < windows.rank; ++index) x = pool_unevenly(graph, op, x, index, is_max);
    return {x};
  }
  for (WindowAxis& axis : windows.axes()) axis.kernel = axis.stride = axis.input / axis.output;
  return {graph.node(is_max ? "MaxPool" : "AveragePool", {x}, window_attributes(windows))};
}

Names interpolate(Tracer& graph, const Entry& op) {
  const auto& options = op.attributes.as<Resizing>();
  constexpr std::array kModes{"nearest", "nearest", "linear", "cubic"};
  const bool floors = options.mode == Interpolation::nearest;
  const char* coordinates = options.align_corners ? "align_corners" : "half_pixel";
  Names inputs{graph.value(op.inputs[0]), ""};
  // ONNX would align the corners of a size that it has not rounded.
  if (options.scale_factor > 0 && !options.align_corners) {
    std::vector<float> scales(op.inputs[0].dim(), static_cast<float>(options.scale_factor));
    scales[0] = scales[1] = 1;
    inputs.push_back(graph.value(tensor(scales)));
  } else {
    inputs.insert(inputs.end(), {"", graph.integers(op.outputs[0].shape())});
  }
  return {graph.node("Resize", inputs,
                     {{"mode", std::string(kModes.at(static_cast<int>(options.mode)))},
                      {"coordinate_transformation_mode", std::string(floors ? "asymmetric" : coordinates)},
                      {"nearest_mode", std::string(floors ? "floor" : "round_prefer_ceil")}})};
}

}  // namespace

Rules spatial_rules() {
  return {
      {"convolution", convolution}, {"transposed_convolution", convolution}, {"max_pool", pool},
      {"avg_pool", pool},           {"adaptive_avg_pool", adaptive_pool},    {"adaptive_max_pool", adaptive_pool},
      {"interpolate", interpolate},
  };
}

}  // namespace spool::onnx
