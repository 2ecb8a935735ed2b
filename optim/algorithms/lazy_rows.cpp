#include "optim/algorithms/lazy_rows.h"

#include "spool/ops/creation.h"
#include "spool/ops/joining.h"
#include "spool/ops/ordering.h"
#include "src/ops/elementwise/pointwise.h"
#include "src/ops/indexing/indexing.h"

namespace spool::optim {

RowGradient add_rows(const RowGradient& earlier, const RowGradient& added) {
  const auto joined = [&](const Tensor& first, const Tensor& second) {
    return first.defined() ? cat({first.to(second.device()), second}) : second;
  };
  const Tensor rows = joined(earlier.rows, added.rows);
  const Tensor values = joined(earlier.values, at_least_f32(added.values));
  const Tensor sorted = sort(rows).values;
  const Tensor last_places = searchsorted(sorted, rows, {.right = true}) - 1;
  return {sorted, scatter_sum(values, 0, last_places.unsqueeze(1).expand(values.shape()), rows.numel())};
}

void LazyRule::run(Operands operands) {
  Tensors& tensors = operands.tensors;
  const Tensor& grad = tensors[operands.written];
  const Tensor is_used = any(grad, axes_from(std::min(grad.dim(), 1), grad.dim()), {.keepdim = true});
  if (std::exchange(operands.guarded, true)) {
    tensors.back() = tensors.back() & is_used;
  } else {
    tensors.push_back(is_used);
  }
  if (!operands.rows.defined()) return UpdateRule::run(std::move(operands));

  const Tensor rows = operands.rows.to(tensors[0].device());
  const Tensors tables(tensors.begin(), tensors.begin() + static_cast<std::ptrdiff_t>(operands.written));
  for (std::size_t index = 0; index < tables.size(); ++index) tensors[index] = index_select(tables[index], 0, rows);
  UpdateRule::run(operands);
  for (std::size_t index = 0; index < tables.size(); ++index) write_rows(tables[index], rows, tensors[index]);
}

}  // namespace spool::optim
