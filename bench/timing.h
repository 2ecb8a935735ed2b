#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <functional>

#include "spool/device.h"

namespace bench {

using Clock = std::chrono::steady_clock;

inline double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// The median over five rounds of the mean time of a call, after `warm_up` calls.
inline double median_ms(const std::function<void()>& call, spool::Device device, double seconds, int warm_up) {
  const auto mean_seconds = [&](int count) {
    const auto start = Clock::now();
    for (int index = 0; index < count; ++index) call();
    synchronize(device);
    return seconds_since(start) / count;
  };
  mean_seconds(warm_up);
  std::array<double, 5> rounds{};
  const int count = std::max(1, static_cast<int>(seconds / rounds.size() / mean_seconds(2)));
  std::ranges::generate(rounds, [&] { return mean_seconds(count); });
  std::ranges::sort(rounds);
  return 1e3 * rounds[rounds.size() / 2];
}

}  // namespace bench
