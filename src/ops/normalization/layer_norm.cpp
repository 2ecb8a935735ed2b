#include <algorithm>
#include <tuple>

#include "spool/ops/normalization.h"
#include "spool/ops/reduction.h"
#include "src/ops/attributes.h"
#include "src/ops/checks.h"
#include "src/ops/elementwise/pointwise.h"
#include "src/ops/reduction/reduction.h"

// Layer, RMS, group and instance norm are one op, which normalizes each sample over its last axes. Its weight and bias
// are scalars, or tensors of one shape that broadcasts.

namespace spool {
namespace {

constexpr auto kNormalize = [](auto x, auto mean, auto scale, auto weight, auto bias) {
  return (x - mean) * scale * weight + bias;
};

Shape statistics_shape(Shape shape, const Attributes& attributes) {
  std::fill(shape.begin() + attributes.as<Normalization>().first_axis, shape.end(), 1);
  return shape;
}

double share_of_one(const View& x, const View& statistic) {
  return static_cast<double>(statistic.shape.numel()) / static_cast<double>(x.shape.numel());
}

// Inputs: x, weight, bias. Outputs: the result, the mean, the inverse of the deviation.
void forward_kernel(const Launch& launch) {
  KernelSink& sink = launch.sink;
  const auto& settings = launch.attributes.as<Normalization>();
  const View& x = launch.inputs[0];
  const View& mean = launch.outputs[1];
  const View& scale = launch.outputs[2];
  const double share = share_of_one(x, mean);
  if (settings.centers) {
    sink.emit(ir::Reduction{{Program::identity(), mean.dtype, x.shape, {x, mean}}, Reducer::sum, share});
  } else {
    sink.fill(mean, 0);
  }
  const View variance = sink.scratch(mean.dtype, mean.shape);
  const Program& deviation = program_of<2>([](Value value, Value center) { return square(value - center); });
  sink.emit(ir::Reduction{{deviation, mean.dtype, x.shape, {x, mean, variance}}, Reducer::sum, share});
  sink.map(program_of<2>([](Value spread, Value eps) { return 1 / sqrt(spread + eps); }),
           {variance, View::of(settings.eps), scale});
  sink.map(program_of<5>(kNormalize), {x, mean, scale, launch.inputs[1], launch.inputs[2], launch.outputs[0]});
}

// Inputs: the result's gradient, x, weight, the mean, the scale. Outputs: the gradients for x, weight and bias.
void backward_kernel(const Launch& launch) {
  KernelSink& sink = launch.sink;
  const auto& [grad, x, weight, mean, scale] =
      std::tie(launch.inputs[0], launch.inputs[1], launch.inputs[2], launch.inputs[3], launch.inputs[4]);
  const auto sums = [](Value value, Value g, Value center, Value inverse, Value factor) {
    return std::array{g * factor * ((value - center) * inverse), g * factor};
  };
  const auto sum_into = [&](const View& factor, const View& first, const View& second, double share) {
    sink.emit(ir::Reduction{{program_of<5>(sums), mean.dtype, x.shape, {x, grad, mean, scale, factor, first, second}},
                            Reducer::sum,
                            share});
  };
  if (launch.outputs[1].present()) {
    if (x.shape.numel() == 0)
      return sink.map(Program::identity(2), {View::of(0), View::of(0), launch.outputs[1], launch.outputs[2]});
    sum_into(View::of(1), launch.outputs[1], launch.outputs[2], 1);
  }
  const View overlap = sink.scratch(mean.dtype, mean.shape);
  const View drift = sink.scratch(mean.dtype, mean.shape);
  sum_into(weight, overlap, drift, share_of_one(x, mean));
  const auto input_grad = [](Value g, Value value, Value center, Value inverse, Value factor, Value slope,
                             Value shift) {
    return (g * factor - shift - (value - center) * inverse * slope) * inverse;
  };
  if (!launch.attributes.as<Normalization>().centers) sink.fill(drift, 0);
  sink.map(program_of<7>(input_grad), {grad, x, mean, scale, weight, overlap, drift, launch.outputs[0]});
}

/// A last input, if there is one, has the shape of the parameters' gradients.
constexpr Op kBackward{
    .name = "layer_norm_grad",
    .shape = [](const Call& call) -> Tensors {
      const Tensor& x = call.inputs[1];
      const auto parameter = [&] {
        return call.inputs[5].defined() ? call.result(call.inputs[5].shape(), call.inputs[3].dtype()) : Tensor();
      };
      return {call.result(x.shape(), x.dtype(), memory_order(x)), parameter(), parameter()};
    },
    .kernel = backward_kernel,
    .has_row_kernels = true,
};

constexpr Op kNormalizeSamples{
    .name = "normalize_samples",
    .shape = [](const Call& call) -> Tensors {
      const Tensor& x = call.inputs[0];
      const auto statistic = [&] {
        return call.result(statistics_shape(x.shape(), call.attributes), arithmetic_type(x.dtype()));
      };
      return {call.result(x.shape(), x.dtype(), memory_order(x)), statistic(), statistic()};
    },
    .kernel = forward_kernel,
    .saves = {.inputs = 0b111, .outputs = 0b110},
    .gradient =
        [](const Saved& saved) {
          const Tensor like = saved.wants(1) || saved.wants(2) ? saved.input(saved.wants(1) ? 1 : 2) : Tensor();
          const std::array inputs{saved.grad(), saved.input(0), saved.input(1), saved.output(1), saved.output(2), like};
          return run_op(kBackward, inputs, saved.attributes());
        },
    .decomposition = [](const Call& call) -> Tensors {
      const auto [first_axis, centers, eps] = call.attributes.as<Normalization>();
      const Tensor x = call.inputs[0].to(arithmetic_type(call.inputs[0].dtype()));
      const Axes axes = axes_from(first_axis, x.dim());
      const Tensor centered = centers ? x - mean(x, axes, {.keepdim = true}) : x;
      const Tensor normalized = centered / sqrt(mean(square(centered), axes, {.keepdim = true}) + eps);
      return {(normalized * call.inputs[1] + call.inputs[2]).to(call.inputs[0].dtype())};
    },
    .differentiable_outputs = 1,
    .has_row_kernels = true,
};

Tensor normalize_samples(std::string_view op, const Tensor& x, const NormalizationOptions& options, int first_axis,
                         bool centers) {
  require_floating(op, x);
  if (!(options.eps >= 0)) fail(op, "eps cannot be negative, but is {}", options.eps);
  if (reduced_count(x.shape(), axes_from(first_axis, x.dim())) == 0) fail(op, "the samples of {} are empty", x.shape());
  const auto given = [](const Tensor& tensor, double otherwise) {
    return tensor.defined() ? tensor : Operand(otherwise).tensor();
  };
  return apply(kNormalizeSamples, {x, given(options.weight, 1), given(options.bias, 0)},
               Normalization{first_axis, centers, options.eps});
}

Tensor over_last_axes(std::string_view op, const Tensor& x, const Shape& shape, const NormalizationOptions& options,
                      bool centers) {
  const int first_axis = x.dim() - shape.size();
  if (shape.empty() || first_axis < 0 || !std::equal(shape.begin(), shape.end(), x.shape().begin() + first_axis)) {
    fail(op, "the input {} does not end in {}", x.shape(), shape);
  }
  require_shape(op, "the weight", options.weight, shape);
  require_shape(op, "the bias", options.bias, shape);
  return composite(op, {x, options.weight, options.bias}, Normalization{first_axis, centers, options.eps},
                   [&] { return normalize_samples(op, x, options, first_axis, centers); });
}

Tensor over_groups(std::string_view op, const Tensor& x, int64_t groups, const NormalizationOptions& options) {
  if (x.dim() < 2 || groups < 1 || x.size(1) % groups != 0)
    fail(op, "{} groups do not divide the channels of {}", groups, x.shape());
  const Shape grouped{x.size(0), groups, x.size(1) / groups, reduced_count(x.shape(), axes_from(2, x.dim()))};
  const auto by_channel = [&](std::string_view name, const Tensor& vector) {
    require_shape(op, name, vector, {x.size(1)});
    return vector.defined() ? vector.reshape({groups, grouped[2], 1}) : vector;
  };
  return composite(op, {x, options.weight, options.bias}, Normalization{2, true, options.eps}, [&] {
    const NormalizationOptions shaped{by_channel("the weight", options.weight), by_channel("the bias", options.bias),
                                      options.eps};
    return normalize_samples(op, x.reshape(grouped), shaped, 2, true).reshape(x.shape());
  });
}

}  // namespace

Tensor layer_norm(const Tensor& x, const Shape& shape, const NormalizationOptions& options) {
  return over_last_axes("layer_norm", x, shape, options, true);
}

Tensor rms_norm(const Tensor& x, const Shape& shape, const NormalizationOptions& options) {
  return over_last_axes("rms_norm", x, shape, options, false);
}

Tensor group_norm(const Tensor& x, int64_t groups, const NormalizationOptions& options) {
  return over_groups("group_norm", x, groups, options);
}

Tensor instance_norm(const Tensor& x, const NormalizationOptions& options) {
  if (x.dim() < 3) fail("instance_norm", "the input must be [batch, channels, ...], but has shape {}", x.shape());
  return over_groups("instance_norm", x, x.size(1), options);
}

}  // namespace spool
