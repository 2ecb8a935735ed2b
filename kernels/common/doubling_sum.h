#pragma once

#include <utility>

#include "src/ir/kernel_sink.h"

namespace spool {

/// An `ir::Scan` for a device with many threads, from its pointwise kernels. After each round, an element holds the
/// sum of a stretch twice as long as before.
inline void cumsum_by_doubling(KernelSink& sink, const View& input, const View& output) {
  const int64_t length = input.shape[1];
  const View spare = sink.scratch(input.dtype, input.shape);
  View from = output;
  View to = spare;
  for (int64_t reach = 1; reach < length; reach *= 2) std::swap(from, to);  // So that the last round fills the output.
  sink.copy(input, from);
  for (int64_t reach = 1; reach < length; reach *= 2, std::swap(from, to)) {
    const int64_t rest = length - reach;
    sink.copy(from.narrow(1, 0, reach), to.narrow(1, 0, reach));
    sink.map(Program::of(Formula::add),
             {from.narrow(1, reach, rest), from.narrow(1, 0, rest), to.narrow(1, reach, rest)});
  }
}

}  // namespace spool
