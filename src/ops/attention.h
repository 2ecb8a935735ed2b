#pragma once

#include "spool/ops/attention.h"

namespace spool {

struct Attention {
  Tensor output;
  Tensor weights;  ///< In f32 or f64, whatever the operands' dtype.
};

/// `scaled_dot_product_attention`, with the weights that it used.
Attention attend_with_weights(const Tensor& query, const Tensor& key, const Tensor& value,
                              const AttentionOptions& options);

}  // namespace spool
