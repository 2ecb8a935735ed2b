#include <algorithm>
#include <limits>

#include "onnx/export/tracer.h"
#include "spool/ops/creation.h"
#include "spool/ops/elementwise.h"
#include "spool/ops/indexing.h"
#include "spool/ops/reduction.h"
#include "src/ops/elementwise/pointwise.h"
#include "src/ops/indexing/indexing.h"
#include "src/ops/spatial/windows.h"

// Convolution and pooling. Attributes are fixed, so padding that follows a dynamic size becomes a Pad node.

namespace spool::onnx {
namespace {

using Entry = ExportMode::Entry;

template <class Get>
Integers each_axis(const Windows& windows, Get get) {
  Integers values;
  for (const WindowAxis& axis : windows.axes()) values.push_back(std::invoke(get, axis));
  return values;
}

bool is_dilated(const Windows& windows) { return std::ranges::max(each_axis(windows, &WindowAxis::dilation)) > 1; }

int64_t padding_after(const WindowAxis& axis) { return axis.padding + axis.extra_padding; }

/// The padding with which the last window ends exactly at the end. It is negative if data is left over.
int64_t reached_after(const WindowAxis& axis) {
  return int64_t{axis.output - 1} * axis.stride + axis.extent() - axis.input - axis.padding;
}

std::vector<Attribute> window_attributes(const Windows& windows) {
  std::vector<Attribute> attributes{{"kernel_shape", each_axis(windows, &WindowAxis::kernel)},
                                    {"strides", each_axis(windows, &WindowAxis::stride)}};
  if (is_dilated(windows)) attributes.push_back({"dilations", each_axis(windows, &WindowAxis::dilation)});
  return attributes;
}

/// The attribute that gives the padding, unless none is right at every size.
std::optional<Attribute> padding_attribute(Tracer& graph, const Windows& windows) {
  Integers pads = each_axis(windows, &WindowAxis::padding);
  for (const WindowAxis& axis : windows.axes()) pads.push_back(std::max<int64_t>(padding_after(axis), 0));
  if (graph.are_fixed_sizes(pads)) return Attribute{"pads", pads};
  // Runtimes do not take "same" together with a dilation, and get it wrong for windows with gaps between them.
  const auto is_plain = [](const WindowAxis& axis) { return axis.dilation == 1 && axis.kernel >= axis.stride; };
  const bool can_be_named = graph.at_every_size(std::ranges::all_of(windows.axes(), is_plain));
  if (windows.is_same == 0 || windows.ceil_mode != 0 || !can_be_named) return std::nullopt;
  return Attribute{"auto_pad", std::string("SAME_UPPER")};
}

std::string padded(Tracer& graph, const std::string& x, const Integers& before, const Integers& after,
                   const std::string& value = "") {
  Integers pads;
  for (const Integers* side : {&before, &after}) {
    pads.insert(pads.end(), {0, 0});
    pads.insert(pads.end(), side->begin(), side->end());
  }
  return graph.node("Pad", {x, graph.integers(pads), value});
}

/// The padding "same", in steps that are each a simple function of one size.
std::string padded_to_same(Tracer& graph, const std::string& x, const Windows& windows) {
  const auto sizes = [&](auto get) {
    Integers values = each_axis(windows, get);
    values.insert(values.begin(), {0, 0});
    return graph.integers(values);
  };
  const std::string overhang =
      graph.node("Sub", {sizes([](const WindowAxis& axis) { return axis.extent() - 1; }),
                         sizes([](const WindowAxis& axis) { return (axis.input - 1) % axis.stride; })});
  const std::string total = graph.node("Max", {overhang, graph.integers({0})});
  const std::string before = graph.node("Div", {total, graph.integers({2})});
  return graph.node("Pad", {x, graph.node("Concat", {before, graph.node("Sub", {total, before})}, {{"axis", 0}})});
}

Names convolution(Tracer& graph, const Entry& op) {
  const auto& windows = op.attributes.as<Windows>();
  const bool transposed = op.name == "transposed_convolution";
  Names inputs = graph.inputs(op);
  std::vector<Attribute> attributes = window_attributes(windows);
  // The weight gives the kernel's size too, and may be an input with dynamic axes.
  if (!graph.are_fixed_sizes(each_axis(windows, &WindowAxis::kernel))) attributes.erase(attributes.begin());
  attributes.push_back({"group", windows.groups});
  if (const std::optional<Attribute> padding = padding_attribute(graph, windows)) {
    attributes.push_back(*padding);
  } else if (transposed) {
    refuse("the padding of a transposed convolution cannot follow a dynamic size");
  } else if (windows.is_same != 0) {
    inputs[0] = padded_to_same(graph, inputs[0], windows);
  } else {
    inputs[0] = padded(graph, inputs[0], each_axis(windows, &WindowAxis::padding), each_axis(windows, padding_after));
  }
  if (transposed) {
    attributes.push_back({"output_padding", each_axis(windows, [](const WindowAxis& axis) {
                            return std::max<int64_t>(-padding_after(axis), 0);
                          })});
  }
  return {graph.node(transposed ? "ConvTranspose" : "Conv", inputs, attributes)};
}

// Until opset 22, ONNX's ceil mode keeps a last window that starts beyond the data. Where Spool drops one, rounding
// down may say the same.
std::optional<int64_t> ceil_mode(Tracer& graph, const Windows& windows) {
  if (windows.ceil_mode == 0 || graph.opset() >= 22) return windows.ceil_mode;
  bool drops = false;
  bool rounds_up = false;
  for (const WindowAxis& axis : windows.axes()) {
    const int64_t room = axis.input + axis.padding + padding_after(axis) - axis.extent();
    drops |= axis.output < (room + axis.stride - 1) / axis.stride + 1;
    rounds_up |= reached_after(axis) > padding_after(axis);
  }
  const bool never_drops = graph.at_every_size(!drops);
  if (graph.at_every_size(!rounds_up)) return 0;
  return never_drops ? std::optional(1) : std::nullopt;
}

/// Pooling without attributes for the padding. An average is divided by the share of each window that counts.
std::string pool_padded_data(Tracer& graph, const Entry& op) {
  const auto& windows = op.attributes.as<Windows>();
  const DType dtype = op.inputs[0].dtype();
  const std::string x = graph.value(op.inputs[0]);
  const Integers before = each_axis(windows, &WindowAxis::padding);
  const Integers after = each_axis(windows, reached_after);
  if (op.name == "max_pool") {
    const double lowest = is_floating(dtype) ? -std::numeric_limits<double>::infinity() : dtype == DType::u8 ? 0 : -128;
    return graph.node("MaxPool", {padded(graph, x, before, after, graph.scalar(lowest, dtype))},
                      window_attributes(windows));
  }
  const auto averages = [&](const std::string& data) {
    return graph.node("AveragePool", {data}, window_attributes(windows));
  };
  const bool counts = windows.count_padding != 0;
  Integers shape{1, 1};
  for (const WindowAxis& axis : windows.axes()) shape.push_back(axis.input);
  std::string counted = graph.node("Expand", {graph.scalar(1, dtype), graph.integers(shape)});
  if (counts) counted = padded(graph, counted, before, each_axis(windows, padding_after), graph.scalar(1, dtype));
  const auto overhang = [](const WindowAxis& axis) { return reached_after(axis) - padding_after(axis); };
  counted = counts ? padded(graph, counted, Integers(windows.rank), each_axis(windows, overhang))
                   : padded(graph, counted, before, after);
  return graph.node("Div", {averages(padded(graph, x, before, after)), averages(counted)});
}

/// For a kernel that follows a dynamic size, as in `avg_pool2d(x, {x.size(2), 1})`.
std::string pool_whole_axes(Tracer& graph, const Entry& op) {
  Axes whole;
  for (int index = 2; const WindowAxis& axis : op.attributes.as<Windows>().axes()) {
    const bool is_left_alone = graph.at_every_size(axis.kernel == 1 && axis.output == axis.input);
    const bool is_whole = axis.kernel == axis.input && axis.dilation == 1 && axis.output == 1;
    if (axis.padding != 0 || axis.extra_padding != 0 || !(is_left_alone || is_whole))
      refuse("the kernel of {} can follow a dynamic size only if it covers the whole axis", op.name);
    if (!is_left_alone) whole.push_back(index);
    ++index;
  }
  const std::string x = graph.value(op.inputs[0]);
  return whole.empty() ? x : graph.reduce(op.name == "max_pool" ? "ReduceMax" : "ReduceMean", x, whole, true);
}

Names pool(Tracer& graph, const Entry& op) {
  const auto& windows = op.attributes.as<Windows>();
  const bool is_max = op.name == "max_pool";
  if (!graph.are_fixed_sizes(each_axis(windows, &WindowAxis::kernel))) return {pool_whole_axes(graph, op)};
  if (!is_max && is_dilated(windows) && graph.opset() < 19) refuse("average pooling with a dilation needs opset 19");
  const std::optional<Attribute> padding = padding_attribute(graph, windows);
  const std::optional<int64_t> rounds_up = ceil_mode(graph, windows);
  // ONNX Runtime wants padding below the kernel's size, and before opset 19 counts what overhangs it.
  const bool is_narrow = graph.at_every_size(std::ranges::all_of(windows.axes(), [](const WindowAxis& axis) {
    return std::max<int64_t>(axis.padding, padding_after(axis)) < axis.kernel;
  }));
  const bool counts_padding = !graph.at_every_size(windows.count_padding == 0 ||
                                                   std::ranges::all_of(windows.axes(), [](const WindowAxis& axis) {
                                                     return axis.padding == 0 && axis.extra_padding == 0;
                                                   }));
  if (!padding || !rounds_up || !is_narrow || (*rounds_up != 0 && counts_padding && graph.opset() < 19))
    return {pool_padded_data(graph, op)};
  std::vector<Attribute> attributes = window_attributes(windows);
  attributes.insert(attributes.end(), {*padding, {"ceil_mode", *rounds_up}});
  if (!is_max) attributes.push_back({"count_include_pad", int64_t{counts_padding}});
  return {graph.node(is_max ? "MaxPool" : "AveragePool", graph.inputs(op), attributes)};
}

/// Gathers windows of uneven sizes along one axis, each filled up with its last element, and reduces them.
Tensor pool_unevenly(Tracer& graph, const Tensor& x, int axis, int64_t count, bool is_max) {
  const int64_t size = x.size(axis);
  const TensorOptions there{.device = x.device()};
  const auto [positions, shares] = graph.traced_unless(graph.are_fixed_sizes(Shape{size, count}), [&] {
    const Tensor scaled = arange(count, there).unsqueeze(1) * size;
    const Tensor first = floor_divide(scaled, count);
    const Tensor last = floor_divide(scaled + size - 1, count);
    const Tensor wanted = first + arange(size / count + 2, there);
    Tensor weights = (wanted <= last).to(x.dtype()) / (last - first + 1).to(x.dtype());
    while (weights.dim() + axis <= x.dim()) weights = weights.unsqueeze(-1);
    return std::pair{minimum(wanted, last), weights};
  });
  return graph.traced([&, &positions = positions, &shares = shares] {
    const Tensor windows = take(x, axis, positions);
    return is_max ? max(windows, axis + 1) : sum(weighted(windows, shares), axis + 1);
  });
}

Names adaptive_pool(Tracer& graph, const Entry& op) {
  Windows windows = op.attributes.as<Windows>();
  const bool is_max = op.name == "adaptive_max_pool";
  Tensor x = op.inputs[0];
  if (graph.at_every_size(std::ranges::max(each_axis(windows, &WindowAxis::output)) == 1))
    return {graph.node(is_max ? "GlobalMaxPool" : "GlobalAveragePool", {graph.value(x)})};
  for (WindowAxis& axis : windows.axes())
    axis.kernel = axis.stride = axis.input % axis.output == 0 ? axis.input / axis.output : 0;
  const Integers kernels = each_axis(windows, &WindowAxis::kernel);
  if (graph.are_fixed_sizes(kernels) && std::ranges::min(kernels) > 0)
    return {graph.node(is_max ? "MaxPool" : "AveragePool", {graph.value(x)}, window_attributes(windows))};
  if (!is_max && !is_floating(x.dtype())) refuse("{} needs floating-point values, not {}", op.name, x.dtype());
  for (int index = 2; const WindowAxis& axis : windows.axes())
    x = pool_unevenly(graph, x, index++, axis.output, is_max);
  return {graph.value(x)};
}

}  // namespace

Rules convolution_rules() {
  return {
      {"convolution", convolution}, {"transposed_convolution", convolution}, {"max_pool", pool},
      {"avg_pool", pool},           {"adaptive_avg_pool", adaptive_pool},    {"adaptive_max_pool", adaptive_pool},
  };
}

}  // namespace spool::onnx
