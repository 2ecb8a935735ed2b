#include "tests/ops/table/op_table.h"

namespace spool::testing {
namespace {

using namespace distributions;

constexpr DistributionOptions kUnchecked{.validate_args = false};

template <class Kind>
Tensors figures_of(const Kind& p, const Kind& q, const Tensor& value) {
  return {p.log_prob(value), p.entropy(), kl_divergence(p, q)};
}

Tensor above_zero(const Tensor& x) { return x + 2; }
Tensor share(const Tensor& x) { return x / 4 + 0.5; }

}  // namespace

std::vector<OpRow> distribution_rows() {
  const InputSpec batch = ordinary({kBatch, 4});
  const Inputs three{batch, ordinary({4}), batch};
  return {
      several("Normal", three,
              [](In x) {
                return figures_of(Normal(x[0], above_zero(x[1]), kUnchecked), Normal(x[2], 2, kUnchecked), x[2]);
              }),
      several("Uniform", three,
              [](In x) {
                return figures_of(Uniform(x[0] - 4, x[1] + 4, kUnchecked), Uniform(x[2] - 8, 8, kUnchecked), x[2]);
              }),
      several("Beta", three,
              [](In x) {
                return figures_of(Beta(above_zero(x[0]), above_zero(x[1]), kUnchecked),
                                  Beta(above_zero(x[2]), 2, kUnchecked), share(x[2]));
              }),
      several("Bernoulli", {batch, batch, indices(2, {kBatch, 4})},
              [](In x) {
                const Bernoulli p({.logits = x[0]}, kUnchecked);
                const Bernoulli q({.probs = share(x[1])}, kUnchecked);
                return Tensors{p.log_prob(x[2]) + q.log_prob(x[2]), p.entropy() + q.entropy(), kl_divergence(p, q)};
              }),
      several("Categorical", {batch, ordinary({4}), indices(4, {2, kBatch})},
              [](In x) {
                const Categorical p({.logits = x[0]}, kUnchecked);
                const Categorical q({.probs = above_zero(x[1])}, kUnchecked);
                return Tensors{p.log_prob(x[2]) + q.log_prob(x[2]), p.entropy() + q.entropy(), kl_divergence(p, q)};
              }),
  };
}

}  // namespace spool::testing
