#include "src/autograd/sparse_lookup.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <unordered_map>

#include "src/ops/elementwise/pointwise.h"
#include "src/ops/indexing/indexing.h"

namespace spool {
namespace {

/// Spares the programs that have none a walk through their history.
std::atomic<int64_t> living_lookups = 0;

/// As the deleter of the rows, it goes wherever their handle does.
struct Provenance {
  SparseLookup lookup;

  void operator()(TensorImpl* rows) {
    delete rows;
    lookup = {};
    --living_lookups;
  }
};

}  // namespace

Tensor sparse_embedding(const Tensor& indices, const Tensor& table) {
  if (!table.impl().is_parameter || !needs_history({&table, 1})) return embedding(indices, table);
  // The caller may refill its indices before the optimizer reads them.
  const Tensor positions = indices.flatten().clone();
  const Tensor values = embedding(positions, detach(table));
  const Provenance provenance{{table, positions.to(DType::i64)}};
  auto own = std::make_unique<TensorImpl>(values.impl());
  own->is_parameter = true;
  own->stands_for_rows = true;
  own->base = nullptr;
  ++living_lookups;
  const Tensor rows(std::shared_ptr<TensorImpl>(own.release(), provenance));
  Shape shape = indices.shape();
  shape.push_back(table.size(1));
  // A write in place to a view of a parameter would not be recorded.
  return rows.clone().reshape(shape);
}

const SparseLookup* sparse_lookup_of(const Tensor& parameter) {
  const Provenance* provenance = std::get_deleter<Provenance>(parameter.handle());
  return provenance != nullptr ? &provenance->lookup : nullptr;
}

Tensor SparseLookup::whole_gradient(const Tensor& grad) const {
  return scatter_sum(at_least_f32(grad), 0, rows.unsqueeze(1).expand(grad.shape()), table.size(0));
}

bool has_sparse_lookups() { return living_lookups > 0; }

std::vector<ParamGrad> with_whole_tables(Backward pairs) {
  std::vector<ParamGrad> merged;
  std::unordered_map<const TensorImpl*, std::size_t> positions;
  for (const auto& [param, grad] : pairs) {
    const SparseLookup* lookup = sparse_lookup_of(param);
    const ParamGrad whole =
        lookup != nullptr ? ParamGrad{lookup->table, lookup->whole_gradient(grad)} : ParamGrad{param, grad};
    const auto [found, is_new] = positions.try_emplace(&whole.param.impl(), merged.size());
    if (is_new) merged.push_back(whole);
    if (!is_new) merged[found->second].grad = merged[found->second].grad + whole.grad;
  }
  return merged;
}

Tensors sparse_lookups_in(std::span<const Tensor> outputs, std::span<const Tensor> tables) {
  Tensors found;
  if (!has_sparse_lookups()) return found;
  for_each_input_in_history(outputs, [&](const Port& port) {
    const SparseLookup* lookup = sparse_lookup_of(port.parameter);
    if (lookup != nullptr && std::ranges::any_of(tables, [&](const Tensor& each) { return each.is(lookup->table); }))
      found.push_back(port.parameter);
  });
  return found;
}

}  // namespace spool
