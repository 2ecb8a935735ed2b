#include "layers/parametrize/computed_tensor.h"
#include "spool/nn/convolution.h"
#include "spool/nn/parametrize.h"
#include "spool/ops/matmul.h"
#include "spool/ops/normalization.h"
#include "spool/ops/random.h"
#include "spool/ops/reduction.h"
#include "src/ops/elementwise/pointwise.h"

// Weight norm and spectral norm.

namespace spool::nn {
namespace {

/// Keeps estimates of the first pair of singular vectors, and improves them at each call in training mode.
class SpectralNorm : public Module {
 public:
  SpectralNorm(const Shape& shape, int axis, const SpectralNormOptions& options)
      : left_(buffer("_u", normalize(randn({shape[axis]}), 0))),
        right_(buffer("_v", normalize(randn({shape.numel() / shape[axis]}), 0))),
        axis_(axis),
        options_(options) {
    constructed_from<SpectralNorm>(shape, axis, options);
  }

  Tensor operator()(const Tensor& weight) const {
    if (is_training() && !is_frozen() && !dispatch_context().is_recomputing)
      iterate(weight, options_.n_power_iterations);
    // Copies, since the next call overwrites the vectors, perhaps before the backward pass of this one.
    return weight / sum(left_.clone() * matmul(as_matrix(weight), right_.clone()));
  }

  void iterate(const Tensor& weight, int count) const {
    const NoGrad unrecorded;
    const Tensor matrix = as_matrix(weight);
    for (int iteration = 0; iteration < count; ++iteration) {
      left_.copy_(normalize(matmul(matrix, right_), 0, {.eps = options_.eps}));
      right_.copy_(normalize(matmul(left_, matrix), 0, {.eps = options_.eps}));
    }
  }

 private:
  Tensor as_matrix(const Tensor& weight) const {
    Axes order = all_axes(weight.dim());
    order.erase(axis_);
    order.insert(0, axis_);
    return weight.permute(order).reshape({weight.size(axis_), -1});
  }

  Tensor& left_;
  Tensor& right_;
  int axis_;
  SpectralNormOptions options_;
};

bool is_transposed(const Module& layer) {
  return dynamic_cast<const ConvTranspose1d*>(&layer) != nullptr ||
         dynamic_cast<const ConvTranspose2d*>(&layer) != nullptr ||
         dynamic_cast<const ConvTranspose3d*>(&layer) != nullptr;
}

}  // namespace

void weight_norm(Module& layer, const WeightNormOptions& options) {
  const FoundParameter found = find_parameter("weight_norm", layer, options.name);
  if (found.member.computed != nullptr)
    fail("weight_norm", "\"{}\" is already parametrized; weight norm must come first", options.name);
  ComputedTensor::install(found.owner, found.member, resolve_axis("weight_norm", options.axis, found.original().dim()));
}

void spectral_norm(Module& layer, const SpectralNormOptions& options) {
  constexpr int kFirstIterations = 15;
  const Tensor weight = find_parameter("spectral_norm", layer, options.name).values();
  if (options.n_power_iterations < 1 || weight.numel() == 0) {
    fail("spectral_norm", "needs a weight with elements and at least one iteration, but got {} and {}", weight.shape(),
         options.n_power_iterations);
  }
  const std::size_t dot = options.name.rfind('.');
  const Module& owner = dot == std::string::npos ? layer : layer.get_submodule(options.name.substr(0, dot));
  const int axis = resolve_axis("spectral_norm", options.axis.value_or(is_transposed(owner) ? 1 : 0), weight.dim());
  SpectralNorm step(weight.shape(), axis, options);
  // In f64, so that a seed gives the same vectors on any processor.
  step.to(DType::f64);
  step.to(weight.device());
  step.iterate(detach(weight).to(DType::f64), kFirstIterations);
  step.to(weight.dtype());
  register_parametrization(layer, options.name, std::move(step));
}

}  // namespace spool::nn
