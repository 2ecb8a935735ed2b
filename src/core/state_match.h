#pragma once

#include <string_view>
#include <vector>

#include "spool/state.h"

namespace spool {

/// For each entry of `expected`, the tensor of that name in `given`. Entries that are one tensor need only one of their
/// names. Throws in the name of `op`, with a list of every name that is missing, unexpected or of another shape or
/// kind.
std::vector<Tensor> match_state(std::string_view op, const StateDict& expected, const StateDict& given);

}  // namespace spool
