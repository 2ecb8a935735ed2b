#include "optim/algorithms/line_search.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace spool::optim {
namespace {

constexpr double kSufficientDecrease = 1e-4;
constexpr double kSufficientCurvature = 0.9;

/// The minimum, within bounds, of the cubic that has the two points' losses and slopes; the middle if there is none.
double interpolate(const LinePoint& a, const LinePoint& b, double low, double high) {
  const auto [left, right] = a.length <= b.length ? std::pair(&a, &b) : std::pair(&b, &a);
  const double bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.length - b.length);
  const double root = std::sqrt(bend * bend - a.slope * b.slope);
  const double minimum = right->length - (right->length - left->length) * (right->slope + root - bend) /
                                             (right->slope - left->slope + 2 * root);
  return std::isnan(minimum) ? (low + high) / 2 : std::min(std::max(minimum, low), high);
}

class Search {
 public:
  Search(const std::function<LinePoint(double)>& evaluate, const LinePoint& start, const LineSearchLimits& limits)
      : evaluate_(evaluate), start_(start), limits_(limits) {}

  /// Lengthens the step until it is good, or until a good one must lie between it and the one before.
  LinePoint widen(double length) {
    LinePoint previous = start_;
    LinePoint point = evaluate_(length);
    for (; iterations_ < limits_.iterations; ++iterations_) {
      if (!has_decreased(point) || (iterations_ > 1 && point.loss >= previous.loss)) return narrow(previous, point);
      if (is_flat(point)) return point;
      if (point.slope >= 0) return narrow(previous, point);
      const double next =
          interpolate(previous, point, point.length + 0.01 * (point.length - previous.length), 10 * point.length);
      previous = std::exchange(point, evaluate_(next));
    }
    return point.loss < start_.loss ? point : start_;
  }

 private:
  bool has_decreased(const LinePoint& point) const {
    return point.loss <= start_.loss + kSufficientDecrease * point.length * start_.slope;
  }

  bool is_flat(const LinePoint& point) const { return std::abs(point.slope) <= -kSufficientCurvature * start_.slope; }

  /// The next length to try between two points. It may come close to one of them, but not twice in a row.
  double between(const LinePoint& a, const LinePoint& b) {
    const auto [low, high] = std::minmax(a.length, b.length);
    const double length = interpolate(a, b, low, high);
    const double margin = 0.1 * (high - low);
    const bool is_close = std::min(high - length, length - low) < margin;
    const bool moves_away = is_close && (was_close_ || length >= high || length <= low);
    was_close_ = is_close && !moves_away;
    if (!moves_away) return length;
    return high - length < length - low ? high - margin : low + margin;
  }

  LinePoint narrow(LinePoint best, LinePoint other) {
    if (other.loss < best.loss) std::swap(best, other);
    for (; iterations_ < limits_.iterations && std::abs(best.length - other.length) >= limits_.least_width;
         ++iterations_) {
      LinePoint point = evaluate_(between(best, other));
      if (!has_decreased(point) || point.loss >= best.loss) {
        other = point;
        if (other.loss < best.loss) std::swap(best, other);
      } else if (is_flat(point)) {
        return point;
      } else {
        if (point.slope * (other.length - best.length) >= 0) other = best;
        best = point;
      }
    }
    return best;
  }

  const std::function<LinePoint(double)>& evaluate_;
  const LinePoint& start_;
  LineSearchLimits limits_;
  std::int64_t iterations_ = 0;
  bool was_close_ = false;
};

}  // namespace

LinePoint search_line(const std::function<LinePoint(double)>& evaluate, const LinePoint& start, double first_length,
                      const LineSearchLimits& limits) {
  return Search(evaluate, start, limits).widen(first_length);
}

}  // namespace spool::optim
