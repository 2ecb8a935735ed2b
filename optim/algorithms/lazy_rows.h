#pragma once

#include "optim/update_rule.h"

// Gradients and updates for some rows of a parameter.

namespace spool::optim {

struct RowGradient {
  Tensor rows;    ///< i64 [count].
  Tensor values;  ///< [count, features].
};

/// The sum of two, of which the first may be undefined. Its rows ascend, and of a row that repeats the last has the
/// total and the others zeros. So its shape depends on no value, and a compiled step keeps its plan.
RowGradient add_rows(const RowGradient& earlier, const RowGradient& added);

/// Applies another rule only to the rows whose gradient is not all zeros.
class LazyRule final : public UpdateRule {
 public:
  explicit LazyRule(UpdateRule&& rule) : UpdateRule(std::move(rule)) {}

  void run(Operands operands) override;
  bool is_lazy() const override { return true; }
};

}  // namespace spool::optim
