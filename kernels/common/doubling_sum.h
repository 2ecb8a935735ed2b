#pragma once

#include <utility>

#include "src/runtime/backend.h"

namespace spool {

/// `Backend::cumsum` for a device with many threads, from its pointwise kernels. After each round, an element holds the
/// sum of a stretch twice as long as before.
inline void cumsum_by_doubling(Backend& backend, const View& input, const View& output) {
  const int64_t length = input.shape[1];
  const Scratch spare(backend, input.dtype, input.shape);
  View from = output;
  View to = spare.view();
  for (int64_t reach = 1; reach < length; reach *= 2) std::swap(from, to);  // So that the last round fills the output.
  backend.copy(input, from);
  for (int64_t reach = 1; reach < length; reach *= 2, std::swap(from, to)) {
    const int64_t rest = length - reach;
    backend.copy(from.narrow(1, 0, reach), to.narrow(1, 0, reach));
    backend.map(Program::of(Formula::add),
                {from.narrow(1, reach, rest), from.narrow(1, 0, rest), to.narrow(1, reach, rest)});
  }
}

}  // namespace spool
