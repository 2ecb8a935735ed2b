#include "onnx/export/sizes/expression.h"

#include <algorithm>
#include <cmath>
#include <optional>

namespace spool::onnx {
namespace {

using Kind = Expression::Kind;

double unrounded(const Expression& expression, std::size_t run) {
  const auto operand = [&](std::size_t index) { return expression.operands[index].in_run(run); };
  switch (expression.kind) {
    case Kind::add:
      return operand(0) + operand(1);
    case Kind::subtract:
      return operand(0) - operand(1);
    case Kind::multiply:
      return operand(0) * operand(1);
    case Kind::divide:
      return operand(0) / operand(1);
    case Kind::remainder: {
      const double dividend = operand(0);
      const double divisor = operand(1);
      return dividend - std::floor(dividend / divisor) * divisor;
    }
    case Kind::minimum:
      return std::min(operand(0), operand(1));
    case Kind::maximum:
      return std::max(operand(0), operand(1));
    case Kind::power:
      return std::pow(operand(0), operand(1));
    case Kind::logarithm:
      return std::log(operand(0));
    case Kind::ceiling:
      return std::ceil(operand(0));
    case Kind::lookup: {
      const std::vector<double>& table = expression.operands[0].constants;
      const double index = operand(1);
      return index >= 0 && index < static_cast<double>(table.size()) ? table[static_cast<std::size_t>(index)] : NAN;
    }
    case Kind::cast:
      return operand(0);
    case Kind::constant:
      return expression.constants[0];
    case Kind::size:
      break;
  }
  return expression.dimension->sizes[run];
}

}  // namespace

Expression Expression::of(Kind kind, std::vector<Expression> operands) {
  const DType dtype = operands[0].dtype;
  return {kind, dtype, std::move(operands)};
}

Expression Expression::with(Kind operation, double constant) const {
  const bool scales = operation == Kind::multiply || operation == Kind::divide || operation == Kind::power;
  if ((scales && constant == 1) || (operation == Kind::add && constant == 0)) return *this;
  return of(operation, {*this, of(constant, dtype)});
}

double Expression::in_run(std::size_t run) const {
  const double value = unrounded(*this, run);
  if (dtype == DType::f32) return static_cast<float>(value);
  return dtype == DType::i64 ? std::trunc(value) : value;
}

int Expression::operation_count() const {
  int count = operands.empty() ? 0 : 1;
  for (const Expression& operand : operands) count += operand.operation_count();
  return count;
}

Expression sum_of(std::vector<Term> terms, double constant) {
  std::erase_if(terms, [](const Term& term) { return term.factor == 0; });
  std::ranges::stable_partition(terms, [](const Term& term) { return term.factor > 0; });
  std::optional<Expression> sum;
  for (const auto& [factor, expression] : terms) {
    if (!sum && factor < 0) sum = Expression::of(std::exchange(constant, 0), expression.dtype);
    const Expression scaled = expression.with(Kind::multiply, std::abs(factor));
    sum = sum ? Expression::of(factor < 0 ? Kind::subtract : Kind::add, {*sum, scaled}) : scaled;
  }
  return sum ? sum->with(Kind::add, constant) : Expression::of(constant);
}

}  // namespace spool::onnx
