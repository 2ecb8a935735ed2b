#pragma once

#include <span>
#include <vector>

#include "spool/autograd.h"

// There are no sparse tensors, and the gradient of a large table would be nearly all zeros. So the rows that a sparse
// embedding looks up become a parameter of their own, which `backward` yields, and which knows where it came from.

namespace spool {

struct SparseLookup {
  Tensor table;
  Tensor rows;  ///< i64 [count].

  /// The gradient for the whole table, in f32 or f64, from that for the rows.
  Tensor whole_gradient(const Tensor& grad) const;
};

/// `embedding`, whose gradient goes to the rows that were looked up. A table that is not a trained parameter is looked
/// up as usual.
Tensor sparse_embedding(const Tensor& indices, const Tensor& table);

/// Null for any other parameter than such rows.
const SparseLookup* sparse_lookup_of(const Tensor& parameter);

/// Whether there are such rows anywhere in the program.
bool has_sparse_lookups();

/// The pairs, with one for each table in place of those for its rows.
std::vector<ParamGrad> with_whole_tables(Backward pairs);

/// The rows of these tables that the outputs depend on.
std::vector<Tensor> sparse_lookups_in(std::span<const Tensor> outputs, std::span<const Tensor> tables);

}  // namespace spool
