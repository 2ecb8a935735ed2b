#include "spool/nn/init.h"

#include <cmath>
#include <numbers>

#include "spool/ops/matmul.h"
#include "spool/ops/random.h"
#include "spool/ops/reduction.h"
#include "src/ops/elementwise/pointwise.h"

namespace spool::nn::init {
namespace {

TensorOptions wide_like(const Tensor& x) {
  if (!is_floating(x.dtype())) fail("init", "needs a floating-point tensor, but got {}", x.dtype());
  return {arithmetic_type(x.dtype()), x.device()};
}

double fan(const Tensor& weight, Fan mode) {
  if (weight.dim() < 2 || weight.numel() == 0)
    fail("init", "a weight needs two axes and some elements, but is {}", weight.shape());
  return static_cast<double>(weight.numel()) / static_cast<double>(weight.size(mode == Fan::in ? 0 : 1));
}

double xavier_deviation(const Tensor& weight, double gain) {
  return gain * std::sqrt(2 / (fan(weight, Fan::in) + fan(weight, Fan::out)));
}

double kaiming_deviation(const Tensor& weight, const KaimingOptions& options) {
  return std::sqrt(2 / (1 + options.negative_slope * options.negative_slope) / fan(weight, options.mode));
}

void uniform_with_deviation(const Tensor& x, double deviation) {
  uniform_(x, -std::numbers::sqrt3 * deviation, std::numbers::sqrt3 * deviation);
}

}  // namespace

void uniform_(const Tensor& x, double low, double high) {
  if (!(low <= high)) fail("uniform_", "low {} is above high {}", low, high);
  x.copy_(rand(x.shape(), wide_like(x)) * (high - low) + low);
}

void normal_(const Tensor& x, double mean, double stddev) {
  if (!(stddev >= 0)) fail("normal_", "the deviation cannot be negative, but is {}", stddev);
  x.copy_(randn(x.shape(), wide_like(x)) * stddev + mean);
}

void trunc_normal_(const Tensor& x, double mean, double stddev, double low, double high) {
  const auto below = [&](double bound) { return std::erf((bound - mean) / stddev / std::numbers::sqrt2) / 2; };
  if (!(below(high) - below(low) >= 0.01)) {
    fail("trunc_normal_", "too little of the distribution with mean {} and deviation {} is from {} to {}", mean, stddev,
         low, high);
  }
  const auto draw = [&] { return randn(x.shape(), wide_like(x)) * stddev + mean; };
  Tensor values = draw();
  for (Tensor outside; outside = values != clamp(values, low, high), any(outside).item<bool>();)
    values = where(outside, draw(), values);
  x.copy_(values);
}

void xavier_uniform_(const Tensor& weight, double gain) {
  uniform_with_deviation(weight, xavier_deviation(weight, gain));
}
void xavier_normal_(const Tensor& weight, double gain) { normal_(weight, 0, xavier_deviation(weight, gain)); }
void kaiming_uniform_(const Tensor& weight, const KaimingOptions& options) {
  uniform_with_deviation(weight, kaiming_deviation(weight, options));
}
void kaiming_normal_(const Tensor& weight, const KaimingOptions& options) {
  normal_(weight, 0, kaiming_deviation(weight, options));
}

void orthogonal_(const Tensor& weight, double gain) {
  const auto columns = static_cast<int64_t>(fan(weight, Fan::in));
  const int64_t rows = weight.size(0);
  const Tensor basis =
      randn({std::min(rows, columns), std::max(rows, columns)}, {DType::f64, wide_like(weight).device});
  // Gram and Schmidt's method; in f64, one pass is exact enough for random vectors.
  for (int64_t index = 0; index < basis.size(0); ++index) {
    const Tensor earlier = basis.slice(0, 0, index);
    const Tensor row = basis[index] - matmul(matmul(earlier, basis[index]), earlier);
    basis[index].copy_(row / norm(row));
  }
  weight.copy_((rows <= columns ? basis : basis.transpose(0, 1)).reshape(weight.shape()) * gain);
}

}  // namespace spool::nn::init
