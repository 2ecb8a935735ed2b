#pragma once

#include <functional>
#include <optional>
#include <string_view>

namespace spool::cuda {

/// Ways to do one job, numbered from the most promising.
struct Candidates {
  int count;
  int most_timed;                          ///< With 1, the first that works is taken, and nothing is timed or kept.
  std::function<bool(int)> works;          ///< Runs one.
  std::function<float(int)> milliseconds;  ///< Of one that works.
  /// Whether one gives the same result on random data as a second, which is the first that works. May throw
  /// OutOfMemory.
  std::function<bool(int, int)> agrees;
};

/// The fastest candidate that agrees with the first that works, if any does. The choice is kept on disk under `key`,
/// which holds all that the candidates and their speeds depend on, so that a job is timed once on a machine.
std::optional<int> choose_fastest(std::string_view key, const Candidates& candidates);

}  // namespace spool::cuda
