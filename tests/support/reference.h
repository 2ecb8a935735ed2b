#pragma once

#include <string>

#include "tests/support/testing.h"

namespace spool::testing {

/// Whether the results are those that tests/reference/generate.py stored under this name. When that script runs the
/// tests, this instead hands it the tensors that they were computed from.
AssertionResult matches_pytorch(const std::string& name, const StateDict& given, const Tensors& results);

}  // namespace spool::testing
