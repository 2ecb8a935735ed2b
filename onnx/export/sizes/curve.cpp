#include "onnx/export/sizes/curve.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <unordered_map>

namespace spool::onnx {
namespace {

using Kind = Expression::Kind;
using Points = std::span<const Point>;

constexpr int kMostPieces = 3;
constexpr int64_t kLargestDivisor = 1 << 20;
/// Beyond this, a fraction could match the samples of a real factor by chance.
constexpr int64_t kLargestDenominator = 1024;
constexpr int kMostDecimals = 6;
constexpr std::size_t kLongestTable = 4096;

/// `slope * x + height * floor((numerator * x + offset) / divisor) + constant`
struct Staircase {
  double slope = 0;
  double constant = 0;
  double height = 0;
  double numerator = 1;
  double offset = 0;
  double divisor = 1;

  Expression dividend(const Expression& x) const { return sum_of({{numerator, x}}, offset); }

  /// With a quotient that is rounded towards zero, as in C++.
  Expression truncated(const Expression& x) const {
    return sum_of({{slope, x}, {height, dividend(x).with(Kind::divide, divisor)}}, constant);
  }

  Expression floored(const Expression& x, double lowest_x) const {
    const Expression rest = dividend(x).with(Kind::remainder, divisor);
    if (height != 0 && numerator == 1 && slope * divisor == -height)
      return sum_of({{slope, rest}}, constant - slope * offset);
    if (numerator * lowest_x + offset >= 0) return truncated(x);
    const Expression quotient = sum_of({{1, dividend(x)}, {-1, rest}}).with(Kind::divide, divisor);
    return sum_of({{slope, x}, {height, quotient}}, constant);
  }

  /// The same values, with the dividend lowered by a number of divisors.
  Staircase lowered(double count) const {
    return {slope, constant + height * count, height, numerator, offset - divisor * count, divisor};
  }
};

double step_at(const Staircase& stairs, const Point& point) {
  return (point.y - stairs.slope * point.x - stairs.constant) / stairs.height;
}

/// Completes a staircase with its offset. If the points allow several, only that of a floor or a ceiling is trusted.
std::optional<Staircase> with_offset(Staircase stairs, Points points) {
  double least = -INFINITY;
  double most = INFINITY;
  for (const Point& point : points) {
    const double step = step_at(stairs, point);
    least = std::max(least, stairs.divisor * step - stairs.numerator * point.x);
    most = std::min(most, stairs.divisor * (step + 1) - 1 - stairs.numerator * point.x);
    if (least > most || step != std::floor(step)) return std::nullopt;
  }
  const double of_floor = std::ceil(least / stairs.divisor) * stairs.divisor;
  if (least < most && of_floor - 1 > most) return std::nullopt;
  stairs.offset = std::min(of_floor, most);
  return stairs.lowered(std::floor(stairs.offset / stairs.divisor));
}

std::optional<Staircase> with_steps(double slope, double height, Points points) {
  Staircase stairs{slope, points[0].y - slope * points[0].x, height};
  const double span = points.back().x - points[0].x;
  const double steps = step_at(stairs, points.back());
  // Only the two ends of each step say anything about the offset.
  std::vector<Point> ends;
  for (std::size_t index = 0; index < points.size(); ++index) {
    const auto is_level_with = [&](std::size_t other) {
      return other < points.size() && step_at(stairs, points[other]) == step_at(stairs, points[index]);
    };
    if (!is_level_with(index - 1) || !is_level_with(index + 1)) ends.push_back(points[index]);
  }
  for (int64_t divisor = 2; divisor <= std::min(static_cast<int64_t>(span) + 1, kLargestDivisor); ++divisor) {
    stairs.divisor = static_cast<double>(divisor);
    stairs.numerator = std::max(std::round(steps * stairs.divisor / span), 1.0);
    if (stairs.numerator > 1 && divisor > kLargestDenominator) break;
    if (std::abs(stairs.numerator * span - steps * stairs.divisor) >= stairs.divisor) continue;
    if (auto found = with_offset(stairs, ends)) return found;
  }
  return std::nullopt;
}

/// Between neighbours a staircase rises by one of two amounts, and either can be taken as its slope.
std::vector<Staircase> staircases_through(Points points, bool only_lines = false) {
  const Point& first = points[0];
  const double slope = points.size() > 1 ? std::round((points[1].y - first.y) / (points[1].x - first.x)) : 0;
  if (std::ranges::all_of(points, [&](const Point& each) { return each.y - first.y == slope * (each.x - first.x); }))
    return {{slope, first.y - slope * first.x}};
  std::set<double> rises;
  for (std::size_t index = 1; index < points.size() && rises.size() <= 2 && !only_lines; ++index) {
    if (points[index].x == points[index - 1].x + 1) rises.insert(points[index].y - points[index - 1].y);
  }
  std::vector<Staircase> found;
  if (rises.size() != 2) return found;
  for (const double rise : rises) {
    if (auto stairs = with_steps(rise, *rises.begin() + *rises.rbegin() - 2 * rise, points)) found.push_back(*stairs);
  }
  return found;
}

/// How many of the leading points lie on one staircase, if not all do.
std::size_t first_piece(Points points, bool only_lines) {
  std::size_t fitting = 1;
  for (std::size_t failing = points.size(); fitting + 1 < failing;) {
    const std::size_t middle = std::midpoint(fitting, failing);
    (staircases_through(points.first(middle), only_lines).empty() ? failing : fitting) = middle;
  }
  return fitting;
}

std::optional<Expression> pieces_through(const Expression& x, Points points, int most_pieces, bool only_lines) {
  std::optional<Expression> best;
  const auto consider = [&](const Expression& candidate) {
    if (passes_through(candidate, points)) keep_simpler(best, candidate);
  };
  for (const Staircase& stairs : staircases_through(points, only_lines)) consider(stairs.floored(x, points[0].x));
  if (best || most_pieces == 1) return best;

  const Points head = points.first(first_piece(points, only_lines));
  const Points tail = points.subspan(head.size());
  if (tail.empty()) return best;
  // A quotient in C++ looks like two pieces, which meet where its dividend turns negative.
  for (const Staircase& stairs : staircases_through(tail, only_lines)) {
    const double step = std::floor((stairs.numerator * head.back().x + stairs.offset) / stairs.divisor);
    for (const double count : {step - 1, step, step + 1}) consider(stairs.lowered(count).truncated(x));
  }
  const std::optional<Expression> rest = pieces_through(x, tail, most_pieces - 1, only_lines);
  if (!rest) return best;
  std::vector<Staircase> starts = staircases_through(head, only_lines);
  starts.push_back({.constant = head[0].y});
  for (const Staircase& stairs : starts) {
    for (const Kind kind : {Kind::minimum, Kind::maximum})
      consider(Expression::of(kind, {stairs.floored(x, points[0].x), *rest}));
  }
  return best;
}

/// The table holds the points before `start`, and then one period.
Expression table_of(const Curve& curve, std::size_t start, std::size_t period, double rise) {
  Expression table{.kind = Kind::constant};
  for (const Point& point : Points(curve.points).first(start + period)) table.constants.push_back(point.y);
  const Expression position = curve.x.with(Kind::add, -curve.points[0].x);
  const Expression beyond =
      start == 0 ? position : curve.x.with(Kind::add, -curve.points[start].x).with(Kind::maximum, 0);
  const Expression index =
      sum_of({{start > 0 ? 1.0 : 0.0, position.with(Kind::minimum, static_cast<double>(start))},
              {period > 1 ? 1.0 : 0.0, beyond.with(Kind::remainder, static_cast<double>(period))}});
  return sum_of({{1, Expression::of(Kind::lookup, {table, index})},
                 {rise, beyond.with(Kind::divide, static_cast<double>(period))}});
}

}  // namespace

std::optional<Curve> Curve::of(const Expression& x, const Series& y, std::span<const std::size_t> runs) {
  std::unordered_map<double, double> seen;
  std::vector<Point> points;
  for (const std::size_t run : runs) {
    const double value = x.in_run(run);
    const auto [entry, is_new] = seen.try_emplace(value, y[run]);
    if (entry->second != y[run] || !(std::abs(value) < 0x1p53)) return std::nullopt;
    if (is_new) points.push_back({value, y[run], run});
  }
  std::ranges::sort(points, {}, &Point::x);
  int64_t stride = 0;
  for (const Point& point : points) stride = std::gcd(stride, static_cast<int64_t>(point.x - points[0].x));
  const Expression scaled = x.with(Kind::divide, static_cast<double>(std::max<int64_t>(stride, 1)));
  for (Point& point : points) point.x = scaled.in_run(point.run);
  if (std::ranges::adjacent_find(points, {}, &Point::x) != points.end()) return std::nullopt;
  return Curve{scaled, std::move(points)};
}

bool passes_through(const Expression& expression, std::span<const Point> points) {
  // A wrong one shows soonest at the largest sizes.
  return std::all_of(points.rbegin(), points.rend(),
                     [&](const Point& point) { return expression.in_run(point.run) == point.y; });
}

void keep_simpler(std::optional<Expression>& best, std::optional<Expression> candidate) {
  if (candidate && (!best || candidate->operation_count() < best->operation_count())) best = std::move(candidate);
}

std::optional<Expression> fit_pieces(const Curve& curve) {
  std::optional<Expression> best = pieces_through(curve.x, curve.points, kMostPieces, true);
  keep_simpler(best, pieces_through(curve.x, curve.points, kMostPieces, false));
  return best;
}

std::optional<Expression> fit_rounded(const Curve& curve, std::span<const double> factors) {
  const Point& last = curve.points.back();
  std::vector<Expression> candidates{
      Expression::of(Kind::divide, {Expression::of(curve.points[0].x * curve.points[0].y), curve.x}),
      Expression::of(Kind::remainder, {Expression::of(last.y), curve.x})};
  std::vector<double> reals(factors.begin(), factors.end());
  for (int decimals = 1; decimals <= kMostDecimals; ++decimals) {
    const double unit = std::pow(10.0, decimals);
    reals.push_back(std::round(last.y / last.x * unit) / unit);
  }
  std::vector<Expression> unrounded{curve.x.to(DType::f64).with(Kind::power, 0.5)};
  for (const DType dtype : {DType::f64, DType::f32}) {
    for (const double real : reals) unrounded.push_back(curve.x.to(dtype).with(Kind::multiply, real).to(DType::f64));
  }
  for (const Expression& real : unrounded) {
    for (const Expression& each : {real, Expression::of(Kind::ceiling, {real}), real.with(Kind::add, 0.5)})
      candidates.push_back(each.to(DType::i64));
  }
  const auto found =
      std::ranges::find_if(candidates, [&](const Expression& each) { return passes_through(each, curve.points); });
  return found != candidates.end() ? std::optional(*found) : std::nullopt;
}

std::optional<Expression> fit_table(const Curve& curve) {
  const std::vector<Point>& points = curve.points;
  std::size_t count = 1;
  while (count < std::min(points.size(), kLongestTable) && points[count].x == points[count - 1].x + 1) ++count;
  for (std::size_t period = 1; 2 * period <= count; ++period) {
    const auto rise_from = [&](std::size_t index) { return points[index + period].y - points[index].y; };
    std::size_t start = count - 1 - period;
    const double rise = rise_from(start);
    while (start > 0 && rise_from(start - 1) == rise) --start;
    if (start + 2 * period > count) continue;
    if (Expression table = table_of(curve, start, period, rise); passes_through(table, points)) return table;
  }
  return std::nullopt;
}

}  // namespace spool::onnx
