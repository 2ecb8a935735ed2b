#pragma once

#include <span>

#include "onnx/export/graph.h"

namespace spool::onnx {

/// What a size or a number was in each run. Doubles hold every size exactly, and cannot overflow.
using Series = std::vector<double>;

/// One axis of a value in the graph.
struct Dimension {
  std::string value;
  int axis;
  Series sizes;
};

/// Arithmetic on sizes, with the meaning of ONNX's operators: `divide` rounds integers towards zero, and `remainder`
/// has the sign of the divisor.
struct Expression {
  enum class Kind : std::uint8_t {
    add,
    subtract,
    multiply,
    divide,
    remainder,
    minimum,
    maximum,
    power,
    logarithm,
    ceiling,
    lookup,  ///< The element of the first operand, a constant, that the second one names.
    cast,
    constant,
    size,
  };

  Kind kind;
  DType dtype = DType::i64;
  std::vector<Expression> operands = {};
  std::vector<double> constants = {};
  const Dimension* dimension = nullptr;

  static Expression of(const Dimension& dimension) { return {.kind = Kind::size, .dimension = &dimension}; }
  static Expression of(double constant, DType dtype = DType::i64) { return {Kind::constant, dtype, {}, {constant}}; }
  static Expression of(Kind kind, std::vector<Expression> operands);

  /// This and a constant as the operands of `operation`, which is left out if it would change nothing.
  Expression with(Kind operation, double constant) const;
  Expression to(DType other) const { return other == dtype ? *this : Expression{Kind::cast, other, {*this}}; }

  double in_run(std::size_t run) const;
  int operation_count() const;
};

struct Term {
  double factor;
  Expression expression;
};

/// The sum of the terms and a constant, in as few operations as it takes.
Expression sum_of(std::vector<Term> terms, double constant = 0);

}  // namespace spool::onnx
