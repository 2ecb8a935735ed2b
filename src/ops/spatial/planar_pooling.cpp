#include "src/ops/spatial/planar_pooling.h"

#include "src/dispatch/node.h"
#include "src/ops/indexing/indexing.h"

namespace spool {
namespace {

const Window& window_of(const Attributes& attributes) { return attributes.as<Window>(); }

Tensor resized_images(const Call& call, int64_t height, int64_t width, DType dtype) {
  return call.result({call.inputs[0].size(0), call.inputs[0].size(1), height, width}, dtype, channels_last());
}

Tensor pooled_images(const Call& call, DType dtype) {
  const Window& window = window_of(call.attributes);
  return resized_images(call, window.height.output, window.width.output, dtype);
}

Tensors unpooled_images(const Call& call) {
  const Window& window = window_of(call.attributes);
  return {resized_images(call, window.height.input, window.width.input, call.inputs[0].dtype())};
}

/// Inputs: the gradient for the maxima, and their positions.
constexpr Op kMaxPoolBackward{
    .name = "max_pool2d_grad",
    .shape = unpooled_images,
    .kernel =
        [](const Launch& launch) {
          launch.emit(ir::Pooling{ir::Pooling::Mode::max_backward, window_of(launch.attributes), launch.inputs[0],
                                  launch.outputs[0], launch.inputs[1]});
        },
};

constexpr Op kMaxPool{
    .name = "max_pool2d",
    .shape = [](const Call& call) -> Tensors {
      return {pooled_images(call, call.inputs[0].dtype()), pooled_images(call, DType::i32)};
    },
    .kernel =
        [](const Launch& launch) {
          launch.emit(ir::Pooling{ir::Pooling::Mode::max, window_of(launch.attributes), launch.inputs[0],
                                  launch.outputs[0], launch.outputs[1]});
        },
    .saves = {.outputs = 0b10},
    .gradient = [](const Saved& saved) -> Tensors {
      const Window& window = window_of(saved.attributes());
      const auto windows_at_a_pixel = [](const WindowAxis& axis) { return ceil_div(axis.extent(), axis.stride); };
      // Each pixel looks at the windows over it, unless those are many, or the gradient needs a history itself.
      if (windows_at_a_pixel(window.height) * windows_at_a_pixel(window.width) <= 9 &&
          saved.input_dtype() != DType::f64 && !needs_history({&saved.grad(), 1})) {
        return {apply(kMaxPoolBackward, {saved.grad(), saved.output(1)}, saved.attributes())};
      }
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
          launch.emit(ir::Pooling{ir::Pooling::Mode::average, window_of(launch.attributes), launch.inputs[0],
                                  launch.outputs[0]});
        },
    .gradient = spread_over_windows,
};

constexpr Op kAveragePoolBackward{
    .name = "avg_pool2d_grad",
    .shape = unpooled_images,
    .kernel =
        [](const Launch& launch) {
          launch.emit(ir::Pooling{ir::Pooling::Mode::average_backward, window_of(launch.attributes), launch.inputs[0],
                                  launch.outputs[0]});
        },
    .gradient = [](const Saved& saved) -> Tensors { return {apply(kAveragePool, {saved.grad()}, saved.attributes())}; },
};

Tensors spread_over_windows(const Saved& saved) {
  return {apply(kAveragePoolBackward, {saved.grad()}, saved.attributes())};
}

}  // namespace

Tensors max_pool_planes(const Tensor& x, const Window& window) { return run_op(kMaxPool, {&x, 1}, window); }
Tensor average_pool_planes(const Tensor& x, const Window& window) { return apply(kAveragePool, {x}, window); }

}  // namespace spool
