#include "onnx/export/size_formula.h"

#include <algorithm>
#include <cmath>

namespace spool::onnx {
namespace {

using Factors = std::vector<const Dimension*>;

constexpr std::size_t kMostFactors = 3;
constexpr std::size_t kDimensionsInProducts = 12;
constexpr int64_t kLargestDivisor = 64;

// Doubles hold every size exactly, and cannot overflow.
double evaluate(const SizeFormula& formula, std::size_t run) {
  const auto size = [run](const Dimension* dimension) { return static_cast<double>(dimension->sizes[run]); };
  double product = 1;
  for (const Dimension* factor : formula.factors) product *= size(factor);
  if (formula.is_real) return formula.scale * std::pow(product, formula.exponent);
  const double total = product * static_cast<double>(formula.multiplier) + static_cast<double>(formula.offset) +
                       (formula.addend != nullptr ? size(formula.addend) : 0);
  return std::floor(total / static_cast<double>(formula.divisor));
}

bool fits(const SizeFormula& formula, std::span<const double> seen) {
  // A real may have been computed in float.
  const double tolerance = formula.is_real ? 3e-7 : 0;
  for (std::size_t run = 0; run < seen.size(); ++run) {
    if (!(std::abs(evaluate(formula, run) - seen[run]) <= tolerance * std::abs(seen[run]))) return false;
  }
  return true;
}

/// Every single dimension, then products of the first few.
std::vector<Factors> products_of(std::span<const Dimension> dimensions) {
  std::vector<Factors> products;
  for (const Dimension& dimension : dimensions) products.push_back({&dimension});
  const Dimension* end = dimensions.data() + std::min(dimensions.size(), kDimensionsInProducts);
  for (std::size_t index = 0; index < products.size() && products[index].size() < kMostFactors; ++index) {
    for (const Dimension* next = products[index].back(); next < end; ++next) {
      products.push_back(products[index]);
      products.back().push_back(next);
    }
  }
  return products;
}

/// Completes `formula` with the multiplier and offset that two runs give, if it then fits them all.
std::optional<SizeFormula> fit_line(SizeFormula formula, std::span<const double> seen) {
  const SizeFormula product{.factors = formula.factors};
  formula.multiplier = 0;
  const auto rest = [&](std::size_t run) { return seen[run] - evaluate(formula, run); };
  for (std::size_t run = 1; run < seen.size(); ++run) {
    const double change = evaluate(product, run) - evaluate(product, 0);
    if (change == 0) continue;
    formula.multiplier = std::llround((rest(run) - rest(0)) / change);
    formula.offset = std::llround(rest(0));
    break;
  }
  return fits(formula, seen) ? std::optional(formula) : std::nullopt;
}

std::optional<SizeFormula> fit_power(const Factors& factors, std::span<const double> seen) {
  for (const double exponent : {1.0, -1.0, 0.5, -0.5}) {
    SizeFormula formula{.factors = factors, .is_real = true, .exponent = exponent};
    formula.scale = seen[0] / evaluate(formula, 0);
    if (fits(formula, seen)) return formula;
  }
  return std::nullopt;
}

/// A few runs often fit several roundings, which differ at other sizes; then none is taken.
std::optional<SizeFormula> fit_quotient(const Dimension& dimension, std::span<const double> seen) {
  std::vector<SizeFormula> found;
  for (int64_t divisor = 2; divisor <= kLargestDivisor; ++divisor) {
    for (const int64_t offset : {int64_t{0}, divisor - 1}) {
      const SizeFormula formula{.factors = {&dimension}, .offset = offset, .divisor = divisor};
      if (fits(formula, seen)) found.push_back(formula);
    }
  }
  return found.size() == 1 ? std::optional(found[0]) : std::nullopt;
}

}  // namespace

std::optional<SizeFormula> find_formula(std::span<const Number> numbers, std::span<const Dimension> dimensions) {
  std::vector<double> seen;
  for (const Number& number : numbers) seen.push_back(number.as<double>());
  const std::vector<Factors> products = products_of(dimensions);
  for (const Factors& factors : products) {
    if (SizeFormula plain{.factors = factors}; fits(plain, seen)) return plain;
  }
  for (const Factors& factors : products) {
    if (auto line = fit_line({.factors = factors}, seen)) return line;
    if (auto power = is_floating(numbers[0].dtype()) ? fit_power(factors, seen) : std::nullopt) return power;
  }
  for (const Dimension& dimension : dimensions) {
    for (const Dimension& addend : dimensions) {
      if (auto sum = fit_line({.factors = {&dimension}, .addend = &addend}, seen)) return sum;
    }
  }
  for (const Dimension& dimension : dimensions) {
    if (auto quotient = fit_quotient(dimension, seen)) return quotient;
  }
  return std::nullopt;
}

}  // namespace spool::onnx
