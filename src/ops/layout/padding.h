#pragma once

#include <array>
#include <cstdint>

#include "spool/ops/rearranging.h"

namespace spool {

/// How much is added to each axis, or cut from it.
struct Margins {
  std::array<std::int32_t, kMaxRank> before = {};
  std::array<std::int32_t, kMaxRank> after = {};
  PadMode mode = PadMode::constant;

  /// Throws if an amount is out of range.
  void set(int axis, std::int64_t amount_before, std::int64_t amount_after);
};

/// `value` is a number, or a tensor of one element.
Tensor pad(const Tensor& x, const Margins& margins, const Operand& value = 0);

}  // namespace spool
