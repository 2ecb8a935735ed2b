#include "src/autograd/sparse_lookup.h"

#include <algorithm>
#include <atomic>
#include <memory>

#include "spool/ops/indexing.h"
#include "src/dispatch/node.h"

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

Tensors sparse_lookups_in(std::span<const Tensor> outputs, std::span<const Tensor> tables) {
  Tensors found;
  if (living_lookups == 0) return found;
  for_each_input_in_history(outputs, [&](const Port& port) {
    const SparseLookup* lookup = sparse_lookup_of(port.parameter);
    if (lookup != nullptr && std::ranges::any_of(tables, [&](const Tensor& each) { return each.is(lookup->table); }))
      found.push_back(port.parameter);
  });
  return found;
}

}  // namespace spool
