#pragma once

#include "spool/ops/attention.h"

namespace spool {

/// Whether attention on these operands can be one op that never stores its scores, and gains from that.
bool suits_fused_attention(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask);

/// The operands have been checked, and have a dtype that the back end takes. The bias is optional. It takes the place
/// of the options' mask.
Tensor fused_attention(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& bias,
                       const AttentionOptions& options);

}  // namespace spool
