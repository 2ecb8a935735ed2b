#pragma once

#include <functional>

#include "spool/ops/indexing.h"

namespace spool {

/// `embedding_bag`, with another function in place of `embedding`.
Tensor embedding_bag(const Tensor& indices, const Tensor& table, const BagOptions& options,
                     const std::function<Tensor(const Tensor& indices, const Tensor& table)>& look_up);

}  // namespace spool
