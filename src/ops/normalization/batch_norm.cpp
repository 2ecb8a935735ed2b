#include "spool/ops/normalization.h"
#include "spool/ops/reduction.h"
#include "src/ops/checks.h"
#include "src/ops/elementwise/pointwise.h"

// Batch norm is made of reductions and pointwise programs, so it needs no kernel of its own and takes any layout.

namespace spool {
namespace {

/// The shape in which a vector with an element for each channel broadcasts against a batch.
Shape per_channel(const Shape& batch) {
  Shape shape{batch[1]};
  while (shape.size() < batch.size() - 1) shape.push_back(1);
  return shape;
}

View per_channel(const View& vector, const Shape& batch) {
  return vector.literal ? vector : vector.reshape(per_channel(batch));
}

Tensor per_channel(const Tensor& vector, const Shape& batch) {
  return is_literal(vector) ? vector : vector.reshape(per_channel(batch));
}

double values_per_channel(const Shape& batch) {
  return static_cast<double>(batch.numel()) / static_cast<double>(batch[1]);
}

constexpr auto kNormalizeBatch = [](auto x, auto mean, auto scale, auto bias) { return (x - mean) * scale + bias; };

/// Normalization with given statistics.
Tensor with_statistics(const Tensor& x, const Tensor& mean, const Tensor& variance, const Tensor& weight,
                       const Tensor& bias, double eps) {
  const Shape& shape = x.shape();
  const Tensor scale = weight / sqrt(at_least_f32(variance) + eps);
  return fuse_to(x.dtype(), kNormalizeBatch, x, per_channel(mean, shape), per_channel(scale, shape),
                 per_channel(bias, shape));
}

// Inputs: x, weight, bias. Outputs: the result, the mean, the biased variance.
void batch_norm_kernel(const Launch& launch) {
  KernelSink& sink = launch.sink;
  const View& x = launch.inputs[0];
  const auto channel = [&](const View& vector) { return per_channel(vector, x.shape); };
  const View mean = channel(launch.outputs[1]);
  const View variance = channel(launch.outputs[2]);
  const View scale = sink.scratch(mean.dtype, mean.shape);
  const double share = 1 / values_per_channel(x.shape);

  // Two passes: the one-pass formula for the variance cancels badly when the mean is large.
  const Program& deviation = program_of<2>([](Value value, Value center) { return square(value - center); });
  sink.emit(ir::Reduction{{Program::identity(), mean.dtype, x.shape, {x, mean}}, Reducer::sum, share});
  sink.emit(ir::Reduction{{deviation, mean.dtype, x.shape, {x, mean, variance}}, Reducer::sum, share});
  sink.map(program_of<3>([](Value weight, Value spread, Value eps) { return weight / sqrt(spread + eps); }),
           {channel(launch.inputs[1]), variance, View::of(launch.attributes.as<double>()), scale});
  sink.map(program_of<4>(kNormalizeBatch), {x, mean, scale, channel(launch.inputs[2]), launch.outputs[0]});
}

// Inputs: the result's gradient, x, weight, the mean, the variance. Outputs: the gradients for x, weight and bias.
void batch_norm_grad_kernel(const Launch& launch) {
  KernelSink& sink = launch.sink;
  const View& grad = launch.inputs[0];
  const View& x = launch.inputs[1];
  const auto channel = [&](const View& vector) { return per_channel(vector, x.shape); };
  const View mean = channel(launch.inputs[3]);
  const View weight_grad = channel(launch.outputs[1]);
  const View bias_grad = channel(launch.outputs[2]);
  const View factors = sink.scratch(mean.dtype, {3, x.shape[1]});
  const auto factor = [&](int index) { return channel(factors.select(0, index)); };

  const auto sums = [](Value value, Value g, Value center) { return std::array{g * (value - center), g}; };
  sink.emit(
      ir::Reduction{{program_of<3>(sums), mean.dtype, x.shape, {x, grad, mean, weight_grad, bias_grad}}, Reducer::sum});
  const auto coefficients = [](Value overlap, Value total, Value weight, Value variance, Value eps, Value count) {
    const Value inverse_deviation = 1 / sqrt(variance + eps);
    return std::array{weight * inverse_deviation, total / count, overlap / count / (variance + eps),
                      overlap * inverse_deviation};
  };
  sink.map(program_of<6>(coefficients),
           {weight_grad, bias_grad, channel(launch.inputs[2]), channel(launch.inputs[4]),
            View::of(launch.attributes.as<double>()), View::of(values_per_channel(x.shape)), factor(0), factor(1),
            factor(2), weight_grad});
  const auto input_grad = [](Value g, Value value, Value center, Value scale, Value mean_grad, Value slope) {
    return (g - mean_grad - (value - center) * slope) * scale;
  };
  sink.map(program_of<6>(input_grad), {grad, x, mean, factor(0), factor(1), factor(2), launch.outputs[0]});
}

/// A result like `x`, and two with an element for each channel.
Tensors batch_and_two_vectors(const Call& call, const Tensor& x) {
  const DType arithmetic = arithmetic_type(x.dtype());
  return {call.result(x.shape(), x.dtype(), memory_order(x)), call.result({x.size(1)}, arithmetic),
          call.result({x.size(1)}, arithmetic)};
}

constexpr Op kBatchNormGrad{
    .name = "batch_norm_grad",
    .shape = [](const Call& call) { return batch_and_two_vectors(call, call.inputs[1]); },
    .kernel = batch_norm_grad_kernel,
};

constexpr Op kTraining{
    .name = "batch_norm_training",
    .shape = [](const Call& call) { return batch_and_two_vectors(call, call.inputs[0]); },
    .kernel = batch_norm_kernel,
    .saves = {.inputs = 0b111, .outputs = 0b110},
    .gradient =
        [](const Saved& saved) {
          const std::array inputs{saved.grad(), saved.input(0), saved.input(1), saved.output(1), saved.output(2)};
          return run_op(kBatchNormGrad, inputs, saved.attributes());
        },
    .decomposition = [](const Call& call) -> Tensors {
      const Tensor& x = call.inputs[0];
      const Tensor wide = at_least_f32(x);
      Axes axes = all_axes(x.dim());
      axes.erase(1);
      return {with_statistics(x, mean(wide, axes), var(wide, axes, {.correction = 0}), call.inputs[1], call.inputs[2],
                              call.attributes.as<double>())};
    },
    .differentiable_outputs = 1,
};

void update_running(const Tensor& running_mean, const Tensor& running_var, const Tensors& results, double momentum) {
  const double count = values_per_channel(results[0].shape());
  const auto blend = [](Value old_mean, Value old_variance, Value mean, Value variance, Value rate, Value unbias) {
    return std::array{old_mean + rate * (mean - old_mean), old_variance + rate * (variance * unbias - old_variance)};
  };
  update_in_place(program_of<6>(blend), std::array{running_mean, running_var, results[1], results[2],
                                                   Operand(momentum).tensor(), Operand(count / (count - 1)).tensor()});
}

void check_arguments(std::span<const Tensor> tensors, const BatchNormOptions& options) {
  const Tensor& x = tensors[0];
  require_floating("batch_norm", x);
  if (x.dim() < 2) fail("batch_norm", "the input must be [batch, channels, ...], but has shape {}", x.shape());
  common_device("batch_norm", tensors);
  for (const Tensor& vector : tensors.subspan(1)) {
    if (vector.defined() && (vector.shape() != Shape{x.size(1)} || !is_floating(vector.dtype()))) {
      fail("batch_norm", "the input {} has {} channels, but a parameter or statistic is {} {}", x.shape(), x.size(1),
           vector.dtype(), vector.shape());
    }
  }
  if (tensors[3].defined() != tensors[4].defined() || (!options.training && !tensors[3].defined())) {
    fail("batch_norm", "needs both a running mean and a running variance, or in training neither");
  }
  if (!(options.eps >= 0 && options.momentum >= 0 && options.momentum <= 1)) {
    fail("batch_norm", "eps {} must not be negative, and momentum {} must be from 0 to 1", options.eps,
         options.momentum);
  }
  if (options.training && x.numel() > 0 && x.numel() == x.size(1)) {
    fail("batch_norm", "training needs more than one value per channel, but the input has shape {}", x.shape());
  }
}

}  // namespace

Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                  const BatchNormOptions& options) {
  const std::array tensors{x, options.weight, options.bias, running_mean, running_var};
  check_arguments(tensors, options);
  const Tensor weight = options.weight.defined() ? options.weight : Operand(1.0).tensor();
  const Tensor bias = options.bias.defined() ? options.bias : Operand(0.0).tensor();
  if (!options.training) {
    return composite("batch_norm", tensors, options.eps,
                     [&] { return with_statistics(x, running_mean, running_var, weight, bias, options.eps); });
  }
  const OriginScope origin("batch_norm");
  if (x.numel() == 0) return x * per_channel(weight, x.shape()) + per_channel(bias, x.shape());
  const std::array inputs{x, weight, bias};
  // Without running statistics it changes no state, so it can be exported.
  if (ExportMode::active() != nullptr && !running_mean.defined())
    return kTraining.decomposition({kTraining, inputs, options.eps, x.device()})[0];
  const Tensors results = run_op(kTraining, inputs, options.eps);
  if (running_mean.defined() && !dispatch_context().is_recomputing)
    update_running(running_mean, running_var, results, options.momentum);
  return results[0];
}

}  // namespace spool
