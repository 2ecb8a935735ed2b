#include "spool/ops/reduction.h"
#include "src/distributions/arguments.h"
#include "src/ops/elementwise/pointwise.h"

namespace spool::distributions {

Tensor Distribution::sample(const Shape& shape) const {
  const NoGrad draws_only;
  return rsample(shape);
}

Tensor Distribution::rsample(const Shape& /*shape*/) const {
  fail("rsample", "the draws of a discrete distribution have no gradient; use sample, and differentiate log_prob");
}

Shape Distribution::extended_shape(const Shape& shape) const {
  Shape whole = shape;
  for (const int64_t size : batch_shape()) whole.push_back(size);
  return whole;
}

std::array<Tensor, 2> broadcast_parameters(std::string_view distribution, const Operand& first, const Operand& second) {
  std::array both{first.tensor(), second.tensor()};
  common_device(distribution, both);
  const DType promoted = promoted_dtype(both);
  const Shape shape = broadcast_shapes(distribution, both[0].shape(), both[1].shape());
  materialize_literals(both);
  for (Tensor& each : both) each = each.to(is_floating(promoted) ? promoted : DType::f32).expand(shape);
  return both;
}

void validate(std::string_view distribution, const DistributionOptions& options, std::string_view rule,
              const std::function<Tensor()>& holds) {
  if (!options.validate_args || skips_kernels() || ExportMode::active() != nullptr) return;
  const NoGrad checks_only;
  if (!all(holds()).item<bool>()) fail(distribution, "{}", rule);
}

}  // namespace spool::distributions
