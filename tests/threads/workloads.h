#pragma once

#include "tests/support/testing.h"

namespace spool::testing {

/// A computation that is large enough to be divided among threads. Any number of threads may call `run` at once.
struct Workload {
  std::string name;
  std::function<Tensors()> run;
  double tolerance = 1e-4;  ///< For the rounding of sums in another order.
};

/// One for each family of CPU kernels, and for each library behind it. Workloads of one `size` have the same inputs,
/// and those of another have other shapes.
std::vector<Workload> make_workloads(int64_t size = 0);

}  // namespace spool::testing
