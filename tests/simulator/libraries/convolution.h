#pragma once

#include <array>

#include "tests/simulator/libraries/arrays.h"

namespace spool::simulator {

/// A cross-correlation of images, or one of its two gradients.
struct Convolution {
  enum Operand : std::uint8_t { kInput, kWeight, kOutput };

  std::array<Array, 3> operands;  ///< Their axes are the count, the channels, the rows and the columns.
  Operand result;
  std::vector<std::int64_t> padding;
  std::vector<std::int64_t> stride;
  std::vector<std::int64_t> dilation;
  bool is_tf32 = false;
  bool is_defective = false;

  void run(int device) const;
};

}  // namespace spool::simulator
