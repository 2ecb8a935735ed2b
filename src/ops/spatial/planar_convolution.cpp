#include "src/ops/spatial/planar_convolution.h"

#include "spool/ops/reduction.h"
#include "src/dispatch/node.h"

// A convolution ties an input, a weight and an output together. Each of the three ops here computes one of them from
// the other two, and its gradients are the other two ops.

namespace spool {
namespace {

Tensor output_of(const Tensor& input, const Tensor& weight, const Window& window);
Tensor input_of(const Tensor& output, const Tensor& weight, const Window& window);
Tensor weight_of(const Tensor& input, const Tensor& output, const Window& window);

Tensors image_result(const Call& call, const Shape& shape) {
  return {call.result(shape, call.inputs[0].dtype(), channels_last())};
}

Tensors output_like(const Call& call, const Window& window) {
  return image_result(call,
                      {call.inputs[0].size(0), call.inputs[1].size(0), window.height.output, window.width.output});
}

void emit_output(const Launch& launch, const Window& window, ir::Bounds bounds) {
  launch.emit(ir::Convolution{ir::ConvolutionPass::output, window, launch.inputs[0], launch.inputs[1],
                              launch.outputs[0], launch.inputs[2], bounds});
}

constexpr Op kOutput{
    .name = "conv2d",
    .shape = [](const Call& call) { return output_like(call, call.attributes.as<Window>()); },
    .kernel = [](const Launch& launch) { emit_output(launch, launch.attributes.as<Window>(), {}); },
    .saves = kSavesOtherFactor,
    .gradient = [](const Saved& saved) -> Tensors {
      const auto& window = saved.attributes().as<Window>();
      return {saved.wants(0) ? input_of(saved.grad(), saved.input(1), window) : Tensor(),
              saved.wants(1) ? weight_of(saved.input(0), saved.grad(), window) : Tensor(),
              saved.wants(2) ? sum(saved.grad(), {0, 2, 3}) : Tensor()};
    },
    .packed_inputs = 0b10,
};

struct Clamped {
  Window window;
  ir::Bounds bounds;
};

/// It passes no gradient.
constexpr Op kClampedOutput{
    .name = "conv2d",
    .shape = [](const Call& call) { return output_like(call, call.attributes.as<Clamped>().window); },
    .kernel =
        [](const Launch& launch) {
          const auto& [window, bounds] = launch.attributes.as<Clamped>();
          emit_output(launch, window, bounds);
        },
    .packed_inputs = 0b10,
};

constexpr Op kInput{
    .name = "conv2d_input_grad",
    .shape =
        [](const Call& call) {
          const auto& window = call.attributes.as<Window>();
          const int64_t channels = call.inputs[1].size(1) * window.groups;
          return image_result(call, {call.inputs[0].size(0), channels, window.height.input, window.width.input});
        },
    .kernel =
        [](const Launch& launch) {
          launch.emit(ir::Convolution{ir::ConvolutionPass::input, launch.attributes.as<Window>(), launch.outputs[0],
                                      launch.inputs[1], launch.inputs[0]});
        },
    .saves = kSavesOtherFactor,
    .gradient = [](const Saved& saved) -> Tensors {
      const auto& window = saved.attributes().as<Window>();
      return {saved.wants(0) ? output_of(saved.grad(), saved.input(1), window) : Tensor(),
              saved.wants(1) ? weight_of(saved.grad(), saved.input(0), window) : Tensor()};
    },
    .packed_inputs = 0b10,
};

constexpr Op kWeight{
    .name = "conv2d_weight_grad",
    .shape =
        [](const Call& call) {
          const auto& window = call.attributes.as<Window>();
          const int64_t channels = call.inputs[0].size(1) / window.groups;
          return image_result(call, {call.inputs[1].size(1), channels, window.height.kernel, window.width.kernel});
        },
    .kernel =
        [](const Launch& launch) {
          if (launch.inputs[0].shape[0] == 0) return launch.sink.fill(launch.outputs[0], 0);
          launch.emit(ir::Convolution{ir::ConvolutionPass::weight, launch.attributes.as<Window>(), launch.inputs[0],
                                      launch.outputs[0], launch.inputs[1]});
        },
    .saves = kSavesOtherFactor,
    .gradient = [](const Saved& saved) -> Tensors {
      const auto& window = saved.attributes().as<Window>();
      return {saved.wants(0) ? input_of(saved.input(1), saved.grad(), window) : Tensor(),
              saved.wants(1) ? output_of(saved.input(0), saved.grad(), window) : Tensor()};
    },
};

Tensor output_of(const Tensor& input, const Tensor& weight, const Window& window) {
  return apply(kOutput, {input, weight, Tensor()}, window);
}

Tensor input_of(const Tensor& output, const Tensor& weight, const Window& window) {
  return apply(kInput, {output, weight}, window);
}

Tensor weight_of(const Tensor& input, const Tensor& output, const Window& window) {
  return apply(kWeight, {input, output}, window);
}

}  // namespace

Tensor convolve_planes(const Tensor& input, const Tensor& weight, const Tensor& bias, const Window& window,
                       ir::Bounds bounds) {
  if (bounds == ir::Bounds()) return apply(kOutput, {input, weight, bias}, window);
  return apply(kClampedOutput, {input, weight, bias}, Clamped{window, bounds});
}

Tensor convolve_planes_back(const Tensor& output, const Tensor& weight, const Window& window) {
  return input_of(output, weight, window);
}

}  // namespace spool
