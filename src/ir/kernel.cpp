#include "src/ir/kernel.h"

#include <algorithm>

namespace spool::ir {

Kernel::Kernel(const Kernel& other) = default;
Kernel::Kernel(Kernel&& other) noexcept = default;
Kernel& Kernel::operator=(const Kernel& other) = default;
Kernel& Kernel::operator=(Kernel&& other) noexcept = default;
Kernel::~Kernel() = default;

void Rows::list(Fields& fields) {
  fields.settings(count);
  for (Kernel& stage : stages) stage.list_fields(fields);
}

View* Kernel::weight() {
  if (auto* rows = as<Rows>()) {
    const auto stage = std::ranges::find_if(rows->stages, [](const Kernel& each) { return each.weight() != nullptr; });
    return stage != rows->stages.end() ? stage->weight() : nullptr;
  }
  if (auto* matmul = as<Matmul>()) return matmul->b.shape.size() == 2 ? &matmul->b : nullptr;
  if (auto* matmul = as<IntegerMatmul>()) return &matmul->b;
  if (auto* steps = as<RnnSteps>()) return &steps->weight;
  auto* convolution = as<Convolution>();
  return convolution != nullptr && convolution->pass != ConvolutionPass::weight ? &convolution->weight : nullptr;
}

std::size_t Kernel::output_bytes() const {
  std::size_t bytes = 0;
  for_each_operand([&](const View& view, Access access) {
    if (view.present() && access != Access::read) bytes += view.dense_bytes();
  });
  return bytes;
}

void Kernel::list_fields(Fields& fields) {
  fields.settings(value_.index());
  visit([&]<class Kind>(const Kind& kind) { const_cast<Kind&>(kind).list(fields); });
}

}  // namespace spool::ir
