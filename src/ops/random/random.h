#pragma once

#include <functional>

#include "spool/tensor.h"

namespace spool {

/// A place in a generator's stream, as two operands of an op, so that a plan can be replayed with others.
struct RandomPlace {
  Tensor seed;
  Tensor offset;
};

/// Calls `use` with the thread's place. If that succeeds, the generator moves on by the bytes of the numbers that
/// `use` says it has read.
void with_random_place(const std::function<std::int64_t(const RandomPlace&)>& use);

/// Dropout by the f32 numbers at a place.
Tensor dropout_at(const RandomPlace& place, const Tensor& x, double p);

}  // namespace spool
