#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <tuple>

#include "spool/dtype.h"
#include "src/base/recycling.h"
#include "src/ir/formulas.h"

namespace spool {

/// The type in which programs compute on a dtype: f32, f64 or i64.
constexpr DType arithmetic_type(DType dtype) {
  if (!is_floating(dtype)) return DType::i64;
  return dtype == DType::f64 ? DType::f64 : DType::f32;
}

/// A short list of scalar instructions that a back end applies to every element. All its values have one arithmetic
/// type, chosen at launch: inputs are converted as they are loaded, outputs as they are stored, and comparisons give
/// 0 or 1. Values are numbered in the order of `steps`.
struct Program {
  static constexpr int kMaxOperands = 20;  ///< Inputs and outputs together.
  static constexpr int kMaxSteps = 64;

  struct Step {
    enum class Kind : std::uint8_t { input, constant, formula };
    Kind kind = Kind::input;
    Formula formula = {};
    std::array<std::uint8_t, 3> arguments = {};
    double constant = 0;
    int last_use = 0;  ///< The last step that reads this value, or `kMaxSteps` if it is an output.
    int slot = 0;      ///< Values that are alive at the same time have different slots.
  };

  SmallVector<Step> steps;
  SmallVector<int> inputs;   ///< The step of each input.
  SmallVector<int> outputs;  ///< The step of each output.
  std::uint64_t digest = 0;  ///< Identifies the program by its content.
  bool checks_probabilities = false;
  bool divides = false;  ///< With a remainder or a floored quotient.

  bool can_run() const { return steps.size() <= kMaxSteps && inputs.size() + outputs.size() <= kMaxOperands; }
  bool reads(int input) const { return steps[inputs[input]].last_use > 0; }

  /// Whether it may find an error in its data.
  bool can_fault(DType arithmetic) const { return checks_probabilities || (divides && !is_floating(arithmetic)); }

  /// Roughly how many simple operations an element takes.
  int cost() const { return static_cast<int>(steps.size() - inputs.size() / 2 + 1) / 2; }

  /// The program that applies one formula.
  static const Program& of(Formula formula);
  /// The program whose `count` outputs are its inputs.
  static const Program& identity(int count = 1);
  /// An equal program that lives for ever, as one that an op refers to must.
  static const Program& intern(const Program& program);
};

/// Refers to a program that outlives it, or owns one that was made for it.
class ProgramRef {
 public:
  ProgramRef(const Program& lasting) : program_(std::shared_ptr<void>(), &lasting) {}
  ProgramRef(Program&& own) : program_(make_recycled<Program>(std::move(own))) {}

  const Program& operator*() const { return *program_; }
  const Program* operator->() const { return program_.get(); }

 private:
  std::shared_ptr<const Program> program_;
};

class ProgramBuilder;

/// A value of a program that is being built. Arithmetic on it appends steps, under the same names as on tensors, so
/// that one generic lambda can serve both.
struct Value {
  ProgramBuilder* builder = nullptr;
  int step = 0;
};

/// A value, or a constant beside one.
struct Term {
  Term(Value value) : value(value) {}
  Term(double constant) : constant(constant) {}

  Value value;
  double constant = 0;
};

class ProgramBuilder {
 public:
  ProgramBuilder() { program_.steps.reserve(16); }

  Value add_input();
  Value constant(double value) { return {this, append({.kind = Program::Step::Kind::constant, .constant = value})}; }

  /// Appends another program's steps, with these values as its inputs, and returns its outputs.
  SmallVector<Value> call(const Program& program, std::span<const Value> inputs);

  static Value append(Formula formula, std::initializer_list<Term> arguments);

  /// Leaves out the steps that no output needs, apart from the inputs. The result may be too large to run.
  Program finish(std::span<const Value> outputs);

 private:
  int append(const Program::Step& step);

  Program program_;
};

inline Value operator-(Value x) { return ProgramBuilder::append(Formula::negate, {x}); }
inline Value abs(Value x) { return ProgramBuilder::append(Formula::abs, {x}); }
inline Value floor(Value x) { return ProgramBuilder::append(Formula::floor, {x}); }
inline Value round(Value x) { return ProgramBuilder::append(Formula::round, {x}); }
inline Value expm1(Value x) { return ProgramBuilder::append(Formula::expm1, {x}); }
inline Value log1p(Value x) { return ProgramBuilder::append(Formula::log1p, {x}); }
inline Value erf(Value x) { return ProgramBuilder::append(Formula::erf, {x}); }
inline Value asin(Value x) { return ProgramBuilder::append(Formula::asin, {x}); }
inline Value atan(Value x) { return ProgramBuilder::append(Formula::atan, {x}); }
inline Value relu(Value x) { return ProgramBuilder::append(Formula::relu, {x}); }
inline Value exp(Value x) { return ProgramBuilder::append(Formula::exp, {x}); }
inline Value log(Value x) { return ProgramBuilder::append(Formula::log, {x}); }
inline Value sqrt(Value x) { return ProgramBuilder::append(Formula::sqrt, {x}); }
inline Value sin(Value x) { return ProgramBuilder::append(Formula::sin, {x}); }
inline Value cos(Value x) { return ProgramBuilder::append(Formula::cos, {x}); }
inline Value tanh(Value x) { return ProgramBuilder::append(Formula::tanh, {x}); }
inline Value sigmoid(Value x) { return ProgramBuilder::append(Formula::sigmoid, {x}); }
inline Value checked_probability(Value x) { return ProgramBuilder::append(Formula::probability, {x}); }
inline Value square(Value x) { return ProgramBuilder::append(Formula::multiply, {x, x}); }
inline Value operator+(Term a, Term b) { return ProgramBuilder::append(Formula::add, {a, b}); }
inline Value operator-(Term a, Term b) { return ProgramBuilder::append(Formula::subtract, {a, b}); }
inline Value operator*(Term a, Term b) { return ProgramBuilder::append(Formula::multiply, {a, b}); }
inline Value weighted(Term value, Term weight) { return ProgramBuilder::append(Formula::weighted, {value, weight}); }
inline Value operator/(Term a, Term b) { return ProgramBuilder::append(Formula::divide, {a, b}); }
inline Value floor_divide(Term a, Term b) { return ProgramBuilder::append(Formula::floor_divide, {a, b}); }
inline Value remainder(Term a, Term b) { return ProgramBuilder::append(Formula::remainder, {a, b}); }
inline Value fmod(Term a, Term b) { return ProgramBuilder::append(Formula::fmod, {a, b}); }
inline Value pow(Term a, Term b) { return ProgramBuilder::append(Formula::pow, {a, b}); }
inline Value atan2(Term a, Term b) { return ProgramBuilder::append(Formula::atan2, {a, b}); }
inline Value operator&(Term a, Term b) { return ProgramBuilder::append(Formula::bitwise_and, {a, b}); }
inline Value maximum(Term a, Term b) { return ProgramBuilder::append(Formula::maximum, {a, b}); }
inline Value minimum(Term a, Term b) { return ProgramBuilder::append(Formula::minimum, {a, b}); }
inline Value operator==(Term a, Term b) { return ProgramBuilder::append(Formula::equal, {a, b}); }
inline Value operator!=(Term a, Term b) { return ProgramBuilder::append(Formula::not_equal, {a, b}); }
inline Value operator<(Term a, Term b) { return ProgramBuilder::append(Formula::less, {a, b}); }
inline Value operator<=(Term a, Term b) { return ProgramBuilder::append(Formula::less_equal, {a, b}); }
inline Value where(Value condition, Term a, Term b) {
  return ProgramBuilder::append(Formula::where, {condition, a, b});
}

/// The program of a lambda without captures, which takes `kInputs` values and returns a value or an array of them.
/// It is built at its first use, and never destroyed, since the destructor of a global may run ops.
template <int kInputs, class Function>
const Program& program_of(Function function) {
  static const Program& program = *new Program([&] {
    ProgramBuilder builder;
    std::array<Value, kInputs> inputs;
    for (Value& input : inputs) input = builder.add_input();
    // An array of one value, or a copy of the array.
    return builder.finish(std::array{std::apply(function, inputs)});
  }());
  return program;
}

}  // namespace spool
