#pragma once

#include <optional>
#include <span>

#include "onnx/export/sizes/expression.h"

// An integer as a function of one other integer. Whatever is returned gives every point exactly.

namespace spool::onnx {

struct Point {
  double x;
  double y;
  std::size_t run;  ///< One in which it was seen.
};

struct Curve {
  Expression x;
  std::vector<Point> points;  ///< By rising x.

  /// Nothing unless `y` is a function of `x` over these runs. An `x` that takes only every nth value is divided by n.
  static std::optional<Curve> of(const Expression& x, const Series& y, std::span<const std::size_t> runs);
};

bool passes_through(const Expression& expression, std::span<const Point> points);

/// Keeps the candidate if it takes fewer operations than the best one so far.
void keep_simpler(std::optional<Expression>& best, std::optional<Expression> candidate);

/// A line with evenly spaced steps, such as a quotient or a remainder, or minima and maxima of up to three of them.
std::optional<Expression> fit_pieces(const Curve& curve);

/// What no such pieces give: a constant over x, or the rounded product of x and a real, as in `int(x * 0.7)`. That real
/// is a short decimal, or one of `factors`.
std::optional<Expression> fit_rounded(const Curve& curve, std::span<const double> factors);

/// A table, for a curve that from some point on repeats itself, rising by the same amount each time. Any nesting of
/// quotients, remainders and clamps by constants does.
std::optional<Expression> fit_table(const Curve& curve);

}  // namespace spool::onnx
