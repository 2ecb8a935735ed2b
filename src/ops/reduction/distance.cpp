#include "spool/ops/distance.h"

#include <algorithm>

#include "spool/extend.h"
#include "spool/ops/creation.h"
#include "spool/ops/joining.h"
#include "spool/ops/matmul.h"
#include "src/ops/autocast.h"
#include "src/ops/checks.h"
#include "src/ops/elementwise/pointwise.h"
#include "src/ops/reduction/reduction.h"

namespace spool {
namespace {

constexpr std::string_view kName = "cdist";
constexpr int64_t kMostPointsWithoutProduct = 25;

/// Rounding may have made a square negative.
constexpr FunctionOp kRootOfSquare{
    kName, [](auto squared) { return sqrt(relu(squared)); },
    [](auto grad, auto squared) { return where(squared <= 0, 0, 0.5 * grad / sqrt(where(squared <= 0, 1, squared))); }};

/// |a|² - 2ab + |b|², as one matmul of points with two more features.
Tensor by_product(const Tensor& a, const Tensor& b) {
  const Tensor a_squares = sum_of_squares(a, -1, {.keepdim = true});
  const Tensor b_squares = sum_of_squares(b, -1, {.keepdim = true});
  const Tensor left = cat({-2 * a, a_squares, ones_like(a_squares)}, -1);
  const Tensor right = cat({b, ones_like(b_squares), b_squares}, -1);
  const Autocast unrounded(DType::f32);
  return kRootOfSquare(matmul(left, right.transpose(-2, -1)));
}

Tensor by_differences(const Tensor& a, const Tensor& b, double p) {
  const Tensor differences = a.unsqueeze(-2) - b.unsqueeze(-3);
  if (p == 0 || a.size(-1) == 0) return sum(abs(sign(differences)), -1);
  return norm(differences, -1, {.p = p});
}

/// All the differences would take as much memory as the result times the features. So they are made for a block of rows
/// at a time, which on the CPU stays in the cache, and are made again for the gradient.
Tensor in_blocks(const Tensor& a, const Tensor& b, double p, int64_t differences_per_row) {
  const int64_t block = a.device().kind() == Device::Kind::cpu ? 1 << 17 : 1 << 25;
  const int64_t rows = std::max<int64_t>(block / std::max<int64_t>(differences_per_row, 1), 1);
  if (rows >= a.size(-2) || ExportMode::active() != nullptr) return by_differences(a, b, p);
  const auto distances = [p](const Tensors& points) { return Tensors{by_differences(points[0], points[1], p)}; };
  Tensors blocks;
  for (const Tensor& part : split(a, rows, -2)) blocks.push_back(recompute_in_backward(distances, {part, b})[0]);
  return cat(blocks, -2);
}

Shape leading_sizes(const Tensor& points) { return Shape(std::span(points.shape().begin(), points.dim() - 2)); }

}  // namespace

Tensor cdist(const Tensor& a, const Tensor& b, const CdistOptions& options) {
  require_floating(kName, a);
  if (dtype_for_statistics(a) != dtype_for_statistics(b)) require_same_dtype(kName, a, b);
  if (a.dim() < 2 || b.dim() < 2 || a.size(-1) != b.size(-1))
    fail(kName, "the points {} and {} must be [..., count, features], with the same features", a.shape(), b.shape());
  if (!(options.p >= 0)) fail(kName, "p cannot be negative, but is {}", options.p);
  const Shape batch = broadcast_shapes(kName, leading_sizes(a), leading_sizes(b));
  const OriginScope origin(kName);
  const bool subtracts =
      options.p != 2 || options.exact || at_every_size(std::max(a.size(-2), b.size(-2)) <= kMostPointsWithoutProduct);
  const Tensor left = at_least_f32(a);
  const Tensor right = at_least_f32(b);
  const Tensor distances =
      subtracts ? in_blocks(left, right, options.p, batch.numel() * b.size(-2) * b.size(-1)) : by_product(left, right);
  return distances.to(dtype_for_statistics(a));
}

}  // namespace spool
