#include "spool/nn/layers.h"

#include "layers/initial_values.h"
#include "spool/ops/indexing.h"
#include "spool/ops/matmul.h"
#include "spool/ops/normalization.h"
#include "src/ops/copy.h"
#include "src/ops/windows.h"

namespace spool::nn {
namespace {

Tensor linear_weight(int64_t inputs, int64_t outputs) {
  return uniform_for_fan({positive("Linear", "out_features", outputs), positive("Linear", "in_features", inputs)},
                         inputs);
}

Tensor conv_weight(int64_t inputs, int64_t outputs, Size2d kernel, int64_t groups) {
  const auto size = [](std::string_view name, int64_t value) { return positive("Conv2d", name, value); };
  if (size("in_channels", inputs) % size("groups", groups) != 0 || size("out_channels", outputs) % groups != 0) {
    fail("Conv2d", "{} groups do not divide {} input and {} output channels", groups, inputs, outputs);
  }
  const Shape shape{outputs, inputs / groups, size("the kernel", kernel.height), size("the kernel", kernel.width)};
  return copy_in_order(uniform_for_fan(shape, shape.numel() / outputs), channels_last());
}

Tensor bias_for(const Tensor& weight, bool wanted) {
  return wanted ? uniform_for_fan({weight.size(0)}, weight.numel() / weight.size(0)) : Tensor();
}

Tensor per_channel(bool wanted, int64_t channels, double value) {
  return wanted ? full({positive("BatchNorm2d", "channels", channels)}, value) : Tensor();
}

}  // namespace

Linear::Linear(int64_t in_features, int64_t out_features, const LinearOptions& options)
    : weight(param("weight", linear_weight(in_features, out_features))),
      bias(param("bias", bias_for(weight, options.bias))) {}

Tensor Linear::operator()(const Tensor& x) const { return linear(x, weight, bias); }

Conv2d::Conv2d(int64_t in_channels, int64_t out_channels, Size2d kernel, const Conv2dOptions& options)
    : weight(param("weight", conv_weight(in_channels, out_channels, kernel, options.groups))),
      bias(param("bias", bias_for(weight, options.bias))),
      options_(options) {}

Tensor Conv2d::operator()(const Tensor& x) const {
  return conv2d(x, weight, bias, {options_.stride, options_.padding, options_.dilation, options_.groups});
}

BatchNorm2d::BatchNorm2d(int64_t channels, const BatchNorm2dOptions& options)
    : weight(param("weight", per_channel(options.affine, channels, 1))),
      bias(param("bias", per_channel(options.affine, channels, 0))),
      running_mean(buffer("running_mean", per_channel(options.track_running_stats, channels, 0))),
      running_var(buffer("running_var", per_channel(options.track_running_stats, channels, 1))),
      num_batches_tracked(buffer("num_batches_tracked", options.track_running_stats ? full({}, 0) : Tensor())),
      options_(options) {}

Tensor BatchNorm2d::operator()(const Tensor& x) {
  require_images("BatchNorm2d", x);
  const bool tracks = options_.track_running_stats;
  const bool from_batch = !tracks || (is_training() && !is_frozen());
  Tensor result = batch_norm(x, running_mean, running_var, {weight, bias, from_batch, options_.momentum, options_.eps});
  if (tracks && from_batch) num_batches_tracked += 1;
  return result;
}

Embedding::Embedding(int64_t count, int64_t features)
    : weight(param("weight",
                   randn({positive("Embedding", "count", count), positive("Embedding", "features", features)}))) {}

Tensor Embedding::operator()(const Tensor& indices) const { return embedding(indices, weight); }

Tensor Dropout::operator()(const Tensor& x) const { return dropout(x, {.p = p_, .training = is_training()}); }

}  // namespace spool::nn
