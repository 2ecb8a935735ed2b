#pragma once

#include <cmath>

#include "kernels/common/scalar.h"

namespace spool {

/// Throws the Error that describes a fault.
[[noreturn]] void throw_fault(Fault fault, long long value, long long limit);

}  // namespace spool
