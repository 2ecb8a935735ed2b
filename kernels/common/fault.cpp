#include "kernels/common/fault.h"

#include <bit>

#include "src/base/error.h"

namespace spool {

void throw_fault(Fault fault, long long value, long long limit) {
  if (fault == Fault::division_by_zero) fail("floor_divide or remainder", "the integer {} was divided by zero", value);
  if (fault == Fault::class_out_of_range) {
    fail("cross_entropy", "target {} is out of range for {} classes", value, limit);
  }
  if (fault == Fault::not_a_probability) {
    fail("binary_cross_entropy, bernoulli or multinomial", "{} is not a probability", std::bit_cast<double>(value));
  }
  fail("gather, scatter, index_select, embedding or one_hot", "index {} is out of range for size {}", value, limit);
}

}  // namespace spool
