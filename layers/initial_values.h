#pragma once

#include <cmath>
#include <string_view>

#include "spool/ops/elementwise.h"
#include "spool/ops/random.h"
#include "src/base/error.h"

namespace spool::nn {

/// Returns a layer's size. Throws in the layer's name unless it is positive.
inline std::int64_t positive(std::string_view layer, std::string_view name, std::int64_t size) {
  if (size < 1) fail(layer, "{} must be positive, but is {}", name, size);
  return size;
}

/// PyTorch's default for weights and biases: uniform between plus and minus 1 / sqrt(fan).
inline Tensor uniform_for_fan(const Shape& shape, std::int64_t fan) {
  return (rand(shape) * 2 - 1) / std::sqrt(static_cast<double>(fan));
}

}  // namespace spool::nn
