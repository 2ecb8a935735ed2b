#pragma once

#include "spool/ops/attention.h"

namespace spool {

/// [..., queries, keys]. Throws if the two do not fit.
Shape scores_shape(const Tensor& query, const Tensor& key);

double scale_of(const Tensor& query, const AttentionOptions& options);

struct Attention {
  Tensor output;
  Tensor weights;  ///< In f32 or f64, whatever the operands' dtype.
};

/// `scaled_dot_product_attention`, with the weights that it used. It takes no grouped queries.
Attention attend_with_weights(const Tensor& query, const Tensor& key, const Tensor& value,
                              const AttentionOptions& options);

}  // namespace spool
