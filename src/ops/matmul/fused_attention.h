#pragma once

#include "spool/ops/attention.h"

namespace spool {

/// Whether attention on these operands can be one op that never stores its scores, and gains from that.
bool suits_fused_attention(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask);

/// The operands are f32, and have been checked. The bias is optional. It takes the place of the options' mask.
Tensor fused_attention(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& bias,
                       const AttentionOptions& options);

}  // namespace spool
