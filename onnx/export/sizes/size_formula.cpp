#include "onnx/export/sizes/size_formula.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "onnx/export/sizes/curve.h"

// The search goes from plain forms to rare ones. It guesses from a few runs, and accepts only what holds in all.

namespace spool::onnx {
namespace {

using Kind = Expression::Kind;
using Expressions = std::vector<Expression>;
using Runs = std::span<const std::size_t>;

constexpr std::size_t kSizesInPairs = 10;
constexpr std::size_t kSizesInTriples = 6;
constexpr std::size_t kDividedSizes = 4;
constexpr double kRealTolerance = 3e-7;

bool fits(const Expression& expression, const Series& seen, Runs runs) {
  const double tolerance = is_floating(expression.dtype) ? kRealTolerance : 0;
  return std::ranges::all_of(runs, [&](std::size_t run) {
    const double value = expression.in_run(run);
    return value == seen[run] ||
           (std::isfinite(seen[run]) && std::abs(value - seen[run]) <= tolerance * std::abs(seen[run]));
  });
}

bool are_integers(const Series& values) {
  return std::ranges::all_of(values,
                             [](double value) { return value == std::floor(value) && std::abs(value) < 0x1p53; });
}

template <class Fit>
std::optional<Expression> first_fit(std::span<const Expression> bases, Fit fit) {
  for (const Expression& base : bases) {
    if (std::optional<Expression> found = fit(base)) return found;
  }
  return std::nullopt;
}

template <class Fit>
std::optional<Expression> simplest_fit(std::span<const Expression> bases, Fit fit) {
  std::optional<Expression> best;
  for (const Expression& base : bases) keep_simpler(best, fit(base));
  return best;
}

std::optional<Expression> fit_line(const Expression& x, const Series& seen, Runs runs) {
  const double start = x.in_run(runs[0]);
  const auto other = std::ranges::find_if(runs, [&](std::size_t run) { return x.in_run(run) != start; });
  const double slope = other == runs.end() ? 0 : (seen[*other] - seen[runs[0]]) / (x.in_run(*other) - start);
  if (!std::isfinite(slope) || slope != std::floor(slope)) return std::nullopt;
  const Expression line = sum_of({{slope, x}}, seen[runs[0]] - slope * start);
  return fits(line, seen, runs) ? std::optional(line) : std::nullopt;
}

Expressions pairs_of(std::span<const Expression> all_sizes, std::size_t most) {
  const auto sizes = all_sizes.first(std::min(all_sizes.size(), most));
  Expressions pairs;
  for (const Kind kind :
       {Kind::multiply, Kind::subtract, Kind::add, Kind::minimum, Kind::maximum, Kind::divide, Kind::remainder}) {
    const bool is_ordered = kind == Kind::subtract || kind == Kind::divide || kind == Kind::remainder;
    for (std::size_t first = 0; first < sizes.size(); ++first) {
      for (std::size_t second = is_ordered ? 0 : first; second < sizes.size(); ++second) {
        if (first != second || kind == Kind::multiply)
          pairs.push_back(Expression::of(kind, {sizes[first], sizes[second]}));
      }
    }
  }
  return pairs;
}

class Search {
 public:
  Search(const Sources& sources, std::size_t run_count)
      : sources_(sources), singles_(sources.sizes), pairs_(pairs_of(sources.sizes, kSizesInPairs)), runs_(run_count) {
    singles_.insert(singles_.end(), sources.products.begin(), sources.products.end());
    std::iota(runs_.begin(), runs_.end(), 0);
  }

  std::optional<Expression> integer(const Series& seen) const {
    const auto line = [&](const Expression& x) { return fit_line(x, seen, runs_); };
    std::optional<Expression> found = simplest_fit(singles_, line);
    if (found) return found;
    found = simplest_fit(pairs_, line);
    if (found && found->operation_count() == 1) return found;
    keep_simpler(found, of_one(singles_, seen, runs_));
    if (!found) found = by_axis(seen, Kind::add);
    if (!found) found = by_axis(seen, Kind::multiply);
    if (!found) found = first_fit(pairs_, [&](const Expression& x) { return of_one({&x, 1}, seen, runs_); });
    if (!found) found = ratio(seen);
    if (!found) found = of_quotients(seen);
    if (!found) found = of_three(seen);
    return found ? found : bounded(seen);
  }

  std::optional<Expression> real(const Series& seen) const {
    Expressions bases = singles_;
    bases.insert(bases.end(), pairs_.begin(), pairs_.end());
    std::optional<Expression> found = first_fit(bases, [&](const Expression& x) { return scaled_power(x, seen); });
    if (!found) found = first_fit(pairs_, [&](const Expression& pair) { return scaled_ratio(pair, seen); });
    if (!found) found = first_fit(singles_, [&](const Expression& x) { return real_line(x, seen); });
    return found ? found : power_of_integer(seen);
  }

 private:
  std::optional<Expression> of_one(std::span<const Expression> bases, const Series& seen, Runs runs) const {
    std::vector<Curve> curves;
    for (const Expression& x : bases) {
      if (std::optional<Curve> curve = Curve::of(x, seen, runs)) curves.push_back(std::move(*curve));
    }
    std::optional<Expression> best;
    for (const Curve& curve : curves) keep_simpler(best, fit_pieces(curve));
    for (const Curve& curve : curves) best = best ? best : fit_rounded(curve, sources_.factors);
    for (const Curve& curve : curves) best = best ? best : fit_table(curve);
    return best;
  }

  /// A sum or a product of parts that each follow one dynamic axis.
  std::optional<Expression> by_axis(const Series& seen, Kind kind) const {
    std::optional<Expression> whole;
    for (const std::vector<std::size_t>& sweep : sources_.sweeps) {
      if (fits(Expression::of(seen[0]), seen, sweep)) continue;
      int64_t unit = kind == Kind::multiply ? 0 : 1;
      for (const std::size_t run : sweep) unit = std::gcd(unit, static_cast<int64_t>(seen[run]));
      Series part = seen;
      for (double& value : part) value /= static_cast<double>(unit);
      Expressions own;
      std::ranges::copy_if(sources_.sizes, std::back_inserter(own), [&](const Expression& x) {
        return std::ranges::all_of(sources_.sweeps, [&](const std::vector<std::size_t>& other) {
          return &other == &sweep || fits(Expression::of(x.in_run(0)), x.dimension->sizes, other);
        });
      });
      const std::optional<Expression> found = of_one(own, part, sweep);
      if (!found) return std::nullopt;
      whole = whole ? Expression::of(kind, {*whole, *found}) : found;
    }
    return whole ? fit_line(*whole, seen, runs_) : std::nullopt;
  }

  /// A multiple of a size or a product over another size, rounded down or up, as in `height * 224 / shorter_side`.
  std::optional<Expression> ratio(const Series& seen) const {
    Expressions dividends = singles_;
    Expressions divisors = sources_.sizes;
    for (const Expression& pair : pairs_of(sources_.sizes, kSizesInTriples)) {
      if (pair.kind == Kind::multiply) dividends.push_back(pair);
      if (pair.kind == Kind::minimum || pair.kind == Kind::maximum) divisors.push_back(pair);
    }
    const auto peak = static_cast<std::size_t>(std::ranges::max_element(seen) - seen.begin());
    const auto fit = [&](const Expression& dividend, const Expression& divisor) -> std::optional<Expression> {
      const double factor = std::round(seen[peak] * divisor.in_run(peak) / dividend.in_run(peak));
      const Expression scaled = dividend.with(Kind::multiply, factor);
      for (const Expression& each : {scaled, sum_of({{1, scaled}, {1, divisor}}, -1)}) {
        if (Expression quotient = Expression::of(Kind::divide, {each, divisor}); fits(quotient, seen, runs_))
          return quotient;
      }
      return std::nullopt;
    };
    return first_fit(dividends, [&](const Expression& dividend) {
      return first_fit(divisors, [&](const Expression& divisor) { return fit(dividend, divisor); });
    });
  }

  /// Two axes that are each divided before they meet, as in `(height / 16) * (width / 16) + 1`.
  std::optional<Expression> of_quotients(const Series& seen) const {
    Expressions quotients;
    for (const Expression& size : std::span(sources_.sizes).first(std::min(sources_.sizes.size(), kDividedSizes))) {
      for (const double divisor : {2, 3, 4, 7, 8, 14, 16, 32, 64}) {
        quotients.push_back(size.with(Kind::divide, divisor));
        quotients.push_back(size.with(Kind::add, divisor - 1).with(Kind::divide, divisor));
      }
    }
    return first_fit(pairs_of(quotients, quotients.size()),
                     [&](const Expression& x) { return fit_line(x, seen, runs_); });
  }

  /// A size, added to or multiplied by a function of one or two others.
  std::optional<Expression> of_three(const Series& seen) const {
    Expressions bases = pairs_of(sources_.sizes, kSizesInTriples);
    const auto sizes = std::span(sources_.sizes).first(std::min(sources_.sizes.size(), kSizesInTriples));
    bases.insert(bases.begin(), sizes.begin(), sizes.end());
    for (const auto& [kind, inverse] :
         {std::pair{Kind::add, Kind::subtract}, {Kind::subtract, Kind::add}, {Kind::multiply, Kind::divide}}) {
      for (const Expression& size : sizes) {
        const Dimension whole{"", 0, seen};
        const Expression undone = Expression::of(inverse, {Expression::of(whole).to(DType::f64), size});
        Series rest;
        for (const std::size_t run : runs_) rest.push_back(undone.in_run(run));
        if (!are_integers(rest)) continue;
        // With one axis nearly anything is a function of any pair, and trying them all would take seconds.
        const auto found = first_fit(bases, [&](const Expression& x) {
          return sources_.sweeps.size() > 1 || x.operands.empty() ? of_one({&x, 1}, rest, runs_)
                                                                  : fit_line(x, rest, runs_);
        });
        if (found) return Expression::of(kind, {*found, size});
      }
    }
    return std::nullopt;
  }

  /// The smaller or the larger of a size and something else, which shows only where the size is not the result.
  std::optional<Expression> bounded(const Series& seen) const {
    return first_fit(sources_.sizes, [&](const Expression& size) -> std::optional<Expression> {
      std::vector<std::size_t> below;
      std::vector<std::size_t> above;
      for (const std::size_t run : runs_) {
        if (seen[run] != size.in_run(run)) (seen[run] < size.in_run(run) ? below : above).push_back(run);
      }
      if (below.empty() == above.empty()) return std::nullopt;
      const Runs others = above.empty() ? below : above;
      const auto completed = [&](const std::optional<Expression>& other) -> std::optional<Expression> {
        if (!other) return std::nullopt;
        const Expression whole = Expression::of(above.empty() ? Kind::minimum : Kind::maximum, {*other, size});
        return fits(whole, seen, runs_) ? std::optional(whole) : std::nullopt;
      };
      const auto found =
          first_fit(singles_, [&](const Expression& x) { return completed(of_one({&x, 1}, seen, others)); });
      return found ? found
                   : first_fit(pairs_, [&](const Expression& x) { return completed(fit_line(x, seen, others)); });
    });
  }

  std::optional<Expression> scaled(const Expression& x, const Series& seen) const {
    const auto run = std::ranges::find_if(runs_, [&](std::size_t each) { return std::isnormal(seen[each]); });
    if (run == runs_.end()) return std::nullopt;
    const Expression product = x.with(Kind::multiply, seen[*run] / x.in_run(*run));
    return fits(product, seen, runs_) ? std::optional(product) : std::nullopt;
  }

  std::optional<Expression> scaled_power(const Expression& x, const Series& seen) const {
    Expressions candidates;
    for (const double offset : {0, -1, 1}) {
      const Expression shifted = x.with(Kind::add, offset).to(DType::f64);
      for (const double exponent : kExponents) candidates.push_back(shifted.with(Kind::power, exponent));
      candidates.push_back(Expression::of(Kind::logarithm, {shifted}));
    }
    return first_fit(candidates, [&](const Expression& each) { return scaled(each, seen); });
  }

  std::optional<Expression> scaled_ratio(const Expression& pair, const Series& seen) const {
    if (pair.kind != Kind::divide) return std::nullopt;
    return scaled(Expression::of(Kind::divide, {pair.operands[0].to(DType::f64), pair.operands[1].to(DType::f64)}),
                  seen);
  }

  std::optional<Expression> real_line(const Expression& x, const Series& seen) const {
    const auto [low, high] = std::ranges::minmax(runs_, {}, [&](std::size_t run) { return x.in_run(run); });
    const double slope = (seen[high] - seen[low]) / (x.in_run(high) - x.in_run(low));
    const Expression line = sum_of({{slope, x.to(DType::f64)}}, seen[low] - slope * x.in_run(low));
    return fits(line, seen, runs_) ? std::optional(line) : std::nullopt;
  }

  /// Such as `1.0 / std::max(size - 1, 1)`.
  std::optional<Expression> power_of_integer(const Series& seen) const {
    for (const double exponent : kExponents) {
      Dimension base{"", 0, seen};
      for (double& value : base.sizes) value = std::round(std::pow(value, 1 / exponent));
      const auto raised = [&](const Expression& x) { return x.to(DType::f64).with(Kind::power, exponent); };
      if (!are_integers(base.sizes) || !fits(raised(Expression::of(base)), seen, runs_)) continue;
      if (const std::optional<Expression> found = integer(base.sizes)) return raised(*found);
    }
    return std::nullopt;
  }

  static constexpr std::array kExponents{1.0, -1.0, 0.5, -0.5};

  const Sources& sources_;
  Expressions singles_;
  Expressions pairs_;
  std::vector<std::size_t> runs_;
};

}  // namespace

std::optional<Expression> find_formula(const Series& seen, const Sources& sources) {
  const Search search(sources, seen.size());
  return are_integers(seen) ? search.integer(seen) : search.real(seen);
}

}  // namespace spool::onnx
