#include "spool/ops/image.h"
#include "spool/ops/reduction.h"
#include "src/core/node.h"
#include "src/core/recorder.h"
#include "src/ops/attributes.h"
#include "src/ops/indexing.h"
#include "src/ops/windows.h"

namespace spool {
namespace {

const Window& window_of(const Attributes& attributes) { return attributes.as<Pooling>().window; }

Tensor resized_images(const Call& call, int64_t height, int64_t width, DType dtype) {
  return call.result({call.inputs[0].size(0), call.inputs[0].size(1), height, width}, dtype, channels_last());
}

Tensor pooled_images(const Call& call, DType dtype) {
  const Window& window = window_of(call.attributes);
  for (const WindowAxis& axis : {window.height, window.width}) {
    if (2 * axis.padding > axis.kernel) {
      fail(call.op.name, "the padding {} is more than half the kernel size {}", axis.padding, axis.kernel);
    }
    for (int index = 0; axis.dilation > 1 && index < axis.output; ++index) {
      if (axis.taps(index).first >= axis.taps(index).end) fail(call.op.name, "window {} holds only padding", index);
    }
  }
  return resized_images(call, window.height.output, window.width.output, dtype);
}

constexpr Op kMaxPool{
    .name = "max_pool2d",
    .shape = [](const Call& call) -> Tensors {
      return {pooled_images(call, call.inputs[0].dtype()), pooled_images(call, DType::i32)};
    },
    .kernel =
        [](const Launch& launch) {
          launch.backend.max_pool(window_of(launch.attributes), launch.inputs[0], launch.outputs[0], launch.outputs[1]);
        },
    .saves = {.outputs = 0b10},
    .gradient = [](const Saved& saved) -> Tensors {
      const Shape& shape = saved.input_shape();
      return {scatter_sum(saved.grad().flatten(2), 2, saved.output(1).flatten(2), shape[2] * shape[3]).reshape(shape)};
    },
};

Tensors spread_over_windows(const Saved& saved);

constexpr Op kAveragePool{
    .name = "avg_pool2d",
    .shape = [](const Call& call) -> Tensors { return {pooled_images(call, call.inputs[0].dtype())}; },
    .kernel =
        [](const Launch& launch) {
          launch.backend.average_pool(window_of(launch.attributes), launch.inputs[0], launch.outputs[0]);
        },
    .gradient = spread_over_windows,
};

constexpr Op kAveragePoolBackward{
    .name = "avg_pool2d_grad",
    .shape = [](const Call& call) -> Tensors {
      const Window& window = window_of(call.attributes);
      return {resized_images(call, window.height.input, window.width.input, call.inputs[0].dtype())};
    },
    .kernel =
        [](const Launch& launch) {
          launch.backend.average_pool_backward(window_of(launch.attributes), launch.inputs[0], launch.outputs[0]);
        },
    .gradient = [](const Saved& saved) -> Tensors { return {apply(kAveragePool, {saved.grad()}, saved.attributes())}; },
};

Tensors spread_over_windows(const Saved& saved) {
  return {apply(kAveragePoolBackward, {saved.grad()}, saved.attributes())};
}

}  // namespace

Tensor max_pool2d(const Tensor& x, Size2d kernel, const MaxPool2dOptions& options) {
  const auto& [stride, padding, dilation, ceil_mode] = options;
  const Window window = slide_window("max_pool2d", x, {kernel, stride.value_or(kernel), padding, dilation, ceil_mode});
  return apply(kMaxPool, {x}, Pooling{window, ceil_mode});
}

Tensor avg_pool2d(const Tensor& x, Size2d kernel, const AvgPool2dOptions& options) {
  const auto& [stride, padding, ceil_mode, count_include_pad] = options;
  Window window = slide_window("avg_pool2d", x, {kernel, stride.value_or(kernel), padding, 1, ceil_mode});
  window.count_padding = count_include_pad ? 1 : 0;
  return apply(kAveragePool, {x}, Pooling{window, ceil_mode});
}

Tensor adaptive_avg_pool2d(const Tensor& x, Size2d size) {
  const Pooling pooling{adaptive_window("adaptive_avg_pool2d", x, size)};
  return composite("adaptive_avg_pool2d", {x}, pooling, [&] {
    return size.height == 1 && size.width == 1 ? mean(x, {2, 3}, {.keepdim = true}) : apply(kAveragePool, {x}, pooling);
  });
}

}  // namespace spool
