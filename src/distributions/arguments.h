#pragma once

#include <array>
#include <functional>
#include <limits>
#include <string_view>

#include "spool/distributions.h"

// Functions throw in the name of `distribution`.

namespace spool::distributions {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Two parameters as floating-point tensors of one shape, dtype and device.
std::array<Tensor, 2> broadcast_parameters(std::string_view distribution, const Operand& first, const Operand& second);

/// Throws unless `holds` is true everywhere, if the options ask for that and there are values to read.
void validate(std::string_view distribution, const DistributionOptions& options, std::string_view rule,
              const std::function<Tensor()>& holds);

}  // namespace spool::distributions
