#include "onnx/export/sizes/survey.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "src/base/layout.h"

namespace spool::onnx {
namespace {

using SizeSet = std::set<int64_t>;

constexpr int64_t kLargestSize = 1 << 24;
constexpr int64_t kSmallSizes = 16;
constexpr int64_t kFewestInARow = 256;
constexpr int64_t kMostInARow = 4096;
constexpr int64_t kMostMixes = 768;
/// The model's own code may take time or memory in proportion to a size. Beyond this size, one slow run ends the
/// spread.
constexpr int64_t kAlwaysAffordable = 1 << 16;
constexpr std::chrono::milliseconds kSlowRun{200};

class Surveyor {
 public:
  Surveyor(const Survey& survey, const Observations& runs, const std::function<bool(const Probe&)>& try_run)
      : survey_(survey), runs_(runs), try_run_(try_run), example_(runs.probes[0].sizes) {}

  // The most varied sizes come first, since what they show may make the export start again.
  void run() {
    for (const auto& [axis, size] : example_) {
      tried_[axis] = accepted_[axis] = {size};
      try_in_a_row(axis, kSmallSizes);
    }
    for (const auto& [axis, size] : example_) try_spread(axis, size);
    const int64_t mixes = survey_.skips_kernels ? std::clamp(survey_.budget / 8, kFewestInARow, kMostMixes) : 8;
    for (int64_t mix = 0; mix < mixes && survey_.guesses_counts; ++mix) try_sizes(example_);
    try_mixes(mixes / 4);
    if (survey_.skips_kernels) {
      for (const auto& [axis, size] : example_)
        try_in_a_row(axis, std::clamp(survey_.budget / std::ssize(example_), kFewestInARow, kMostInARow));
    }
    try_mixes(mixes - mixes / 4);
    for (const auto& [axis, size] : example_) find_first_bends(axis);
  }

 private:
  bool allows(const std::string& axis, int64_t size) const {
    const auto& [min, max, multiple_of] = survey_.ranges.at(axis);
    return size >= min && size <= max.value_or(size) && size % multiple_of == 0;
  }

  bool try_sizes(const AxisSizes& sizes) { return try_run_({sizes, survey_.guesses_counts ? random_() : 0}); }

  bool try_size(const std::string& axis, int64_t size) {
    if (allows(axis, size) && tried_[axis].insert(size).second) {
      AxisSizes sizes = example_;
      sizes[axis] = size;
      if (try_sizes(sizes)) accepted_[axis].insert(size);
    }
    return accepted_[axis].contains(size);
  }

  void try_in_a_row(const std::string& axis, int64_t count) {
    const auto& [min, max, multiple_of] = survey_.ranges.at(axis);
    for (int64_t index = 0; index < count; ++index) try_size(axis, (ceil_div(min, multiple_of) + index) * multiple_of);
  }

  /// Round numbers and their neighbours, which is where thresholds lie, and multiples of the example, which a model
  /// that wants multiples takes.
  SizeSet spread(const std::string& axis, int64_t example) {
    const auto& [min, max, step] = survey_.ranges.at(axis);
    SizeSet sizes{example - step, example + step, example + 2 * step, example / 2, 3 * example + 2 * step};
    for (const int64_t factor : {2, 3, 4}) sizes.insert(factor * example);
    const auto add_around = [&](int64_t size) {
      for (const int64_t offset : {-1, 0, 1}) sizes.insert((size / step + offset) * step);
    };
    for (int64_t power = kSmallSizes; power < kLargestSize; power *= 2) {
      add_around(2 * power);
      for (int count = 0; count < 3; ++count) sizes.insert((power + pick(power)) / step * step);
    }
    for (int64_t power = 100; power < kLargestSize / 5; power *= 10) {
      for (const int64_t digit : {1, 2, 5}) add_around(digit * power);
    }
    for (int64_t factor = 4; factor * example < kLargestSize; factor *= 2) sizes.insert((factor + 1) * example);
    if (max && *max < kLargestSize) add_around(*max);
    for (int64_t count = -kSmallSizes; count <= kSmallSizes && survey_.skips_kernels; ++count)
      sizes.insert(example + count * step);
    return sizes;
  }

  void try_spread(const std::string& axis, int64_t example) {
    for (const int64_t size : spread(axis, example)) {
      const auto start = std::chrono::steady_clock::now();
      try_size(axis, size);
      if (size > std::max(survey_.skips_kernels ? kAlwaysAffordable : 0, 4 * example) &&
          std::chrono::steady_clock::now() - start > kSlowRun)
        return;
    }
  }

  int64_t pick(int64_t count) { return static_cast<int64_t>(random_() % static_cast<std::uint64_t>(count)); }

  /// Mixes take turns: tiny sizes, sizes of any order, sizes near each other, and sizes that failed on their own,
  /// since an axis may have to be as long as another.
  void try_mixes(int64_t count) {
    for (int64_t mix = 0; mix < count && example_.size() > 1; ++mix) {
      AxisSizes sizes;
      for (const auto& [axis, example] : example_) {
        const SizeSet& choices = (mix % 4 == 3 ? tried_ : accepted_)[axis];
        const double share = static_cast<double>(pick(1024)) / 1024;
        const double limit =
            mix % 4 == 0 || !survey_.skips_kernels ? 6 : static_cast<double>(*choices.rbegin() - *choices.begin() + 1);
        const auto wanted =
            *choices.begin() + static_cast<int64_t>(std::pow(limit, mix % 8 == 1 ? share : share * share)) - 1;
        const int64_t near = sizes.empty() ? wanted : sizes.begin()->second + (mix % 8 == 2 ? 0 : pick(5) - 2);
        const bool is_near = mix % 4 == 2 && allows(axis, near);
        sizes[axis] = is_near ? near : *std::prev(choices.upper_bound(wanted));
      }
      try_sizes(sizes);
    }
  }

  /// Where a number leaves a straight line somewhere between two sizes of the spread, halves that gap until the very
  /// size is known. Otherwise two formulas that bend at different places in the gap could not be told apart.
  void find_first_bends(const std::string& axis) {
    if (!survey_.skips_kernels || survey_.guesses_counts) return;
    int64_t step = 0;
    for (const int64_t size : accepted_[axis]) step = std::gcd(step, size - example_.at(axis));
    std::vector<std::size_t> sweep = runs_.sweep(axis);
    const auto size_in = [&](std::size_t run) { return runs_.probes[run].sizes.at(axis); };
    for (const std::vector<Series>& numbers : runs_.numbers) {
      for (const Series& seen : numbers) {
        if (seen.empty()) continue;
        // `rise` is that between the last two neighbours, unless the rise has only just changed.
        double rise = NAN;
        for (std::size_t index = 1, steady = 0; index < sweep.size(); ++index) {
          const int64_t low = size_in(sweep[index - 1]);
          const double start = seen[sweep[index - 1]];
          const auto is_on_line = [&](std::size_t run) {
            const int64_t steps = (size_in(run) - low) / step;
            return seen[run] == start + rise * static_cast<double>(steps);
          };
          if (is_on_line(sweep[index])) {
            ++steady;
          } else if (size_in(sweep[index]) == low + step) {
            rise = seen[sweep[index]] - start;
            steady = 0;
          } else {
            if (steady >= kSmallSizes && bisect(axis, low, size_in(sweep[index]), step, is_on_line))
              sweep = runs_.sweep(axis);
            break;
          }
        }
      }
    }
  }

  /// Returns whether it added a run.
  template <class IsOnLine>
  bool bisect(const std::string& axis, int64_t low, int64_t high, int64_t step, IsOnLine is_on_line) {
    const std::size_t earlier_runs = runs_.probes.size();
    while (high - low > step) {
      const int64_t middle = low + (high - low) / step / 2 * step;
      if (tried_[axis].contains(middle) || !try_size(axis, middle)) break;
      (is_on_line(runs_.probes.size() - 1) ? low : high) = middle;
    }
    for (int64_t count = 1; count <= kSmallSizes; ++count) try_size(axis, high + count * step);
    return runs_.probes.size() > earlier_runs;
  }

  const Survey& survey_;
  const Observations& runs_;
  const std::function<bool(const Probe&)>& try_run_;
  const AxisSizes example_;
  std::map<std::string, SizeSet> tried_;
  std::map<std::string, SizeSet> accepted_;
  std::mt19937_64 random_{1};  // NOLINT(bugprone-random-generator-seed): an export must be repeatable.
};

}  // namespace

void survey_sizes(const Survey& survey, const Observations& runs, const std::function<bool(const Probe&)>& try_run) {
  Surveyor(survey, runs, try_run).run();
}

}  // namespace spool::onnx
