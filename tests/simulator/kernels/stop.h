#pragma once

#include <fmt/format.h>

#include <cstdlib>

namespace spool::simulator {

/// Ends the process over something that CUDA leaves undefined, or that the simulator cannot do. An error status could
/// be swallowed by a fallback.
template <class... Arguments>
[[noreturn]] void stop(fmt::format_string<Arguments...> message, Arguments&&... arguments) {
  fmt::print(stderr, "simulated GPU: {}\n", fmt::format(message, std::forward<Arguments>(arguments)...));
  std::abort();
}

}  // namespace spool::simulator
