#pragma once

#include <memory>

#include "tests/support/testing.h"

// One row for each op, or each setting of an op. The test files here put every row through every check.

namespace spool::testing {

/// Stands in a shape for the size that the checks vary.
inline constexpr int64_t kBatch = -1;

struct InputSpec {
  enum class Kind : std::uint8_t { real, positive, ordinary, index, length };

  Kind kind;
  Shape shape;
  int64_t limit = 0;  ///< Indices are below it, and lengths at most it.
};

inline InputSpec real(const Shape& shape) { return {InputSpec::Kind::real, shape}; }
inline InputSpec positive(const Shape& shape) { return {InputSpec::Kind::positive, shape}; }
/// Reals that special values do not take the place of, since PyTorch refuses those or leaves their meaning open.
inline InputSpec ordinary(const Shape& shape) { return {InputSpec::Kind::ordinary, shape}; }
inline InputSpec indices(int64_t limit, const Shape& shape) { return {InputSpec::Kind::index, shape, limit}; }
inline InputSpec lengths(int64_t limit) { return {InputSpec::Kind::length, {kBatch}, limit}; }

/// What a row computes, with the module that holds its weights, if it has one.
struct Subject {
  onnx::Function function;
  std::shared_ptr<nn::Module> module = nullptr;
};

/// A way in which a row's results for special values differ from PyTorch's on purpose.
struct Difference {
  enum class Kind : std::uint8_t {
    infinity_for_nan,  ///< Where PyTorch has NaN, Spool may have an infinity.
    number_for_nan,    ///< Or any number.
    nan_for_infinity,  ///< Where PyTorch has an infinity, Spool may have NaN.
    spreads_infinity,  ///< Spool may have an infinity or NaN anywhere, if PyTorch has one somewhere.
    gradient_of_nan,   ///< The gradient of an element whose result is NaN may be anything.
    flushed,           ///< A result may be the one for zeros in place of the subnormals.
  };

  Kind kind;
  std::string why;
};

inline const Difference kFlushes{Difference::Kind::flushed, "on the CPU, a step with a subnormal result gives zero"};
inline const Difference kCancelsLater{Difference::Kind::infinity_for_nan,
                                      "the terms are grouped otherwise, so opposite infinities meet less often"};

inline Difference number_for_nan(std::string why) { return {Difference::Kind::number_for_nan, std::move(why)}; }

inline const Difference kStopsGradients = number_for_nan("a flat part passes 0, even for an infinite gradient");
inline const Difference kTakesLimits = number_for_nan("at infinity, the value or the derivative is its limit");
inline const Difference kSkipsPadding = number_for_nan("padding takes no part, where PyTorch multiplies by its zeros");

struct OpRow {
  enum Flags : std::uint8_t {
    kUsual = 0,
    kNoGradient = 1,     ///< No output depends smoothly on an input.
    kNoExport = 2,       ///< Exporting is refused.
    kNeedsElements = 4,  ///< An empty batch is an error.
    kIntegers = 8,       ///< It gives the same results on integer tensors.
    kRandom = 16,        ///< PyTorch draws other numbers.
    kLaterOpset = 32,    ///< It is exported at opset 20.
    kReadsValues = 64,   ///< It waits for values, so a compiled function runs it in parts.
  };

  std::string name;
  std::vector<InputSpec> inputs;
  std::function<Subject()> make;
  int flags = kUsual;
  std::vector<Difference> differences = {};

  OpRow with(int other_flags) const { return {name, inputs, make, other_flags, differences}; }

  OpRow but(const Difference& difference) const {
    OpRow row = *this;
    row.differences.push_back(difference);
    return row;
  }
};

inline std::ostream& operator<<(std::ostream& stream, const OpRow& row) { return stream << row.name; }

using enum OpRow::Flags;
using In = const Tensors&;
using Inputs = std::vector<InputSpec>;

inline OpRow several(std::string name, Inputs inputs, int flags, Tensors (*function)(In)) {
  return {std::move(name), std::move(inputs), [=] { return Subject{function}; }, flags};
}

inline OpRow several(std::string name, Inputs inputs, Tensors (*function)(In)) {
  return several(std::move(name), std::move(inputs), kUsual, function);
}

inline OpRow op(std::string name, Inputs inputs, int flags, Tensor (*function)(In)) {
  return {std::move(name), std::move(inputs), [=] { return Subject{[=](In x) { return Tensors{function(x)}; }}; },
          flags};
}

inline OpRow op(std::string name, Inputs inputs, Tensor (*function)(In)) {
  return op(std::move(name), std::move(inputs), kUsual, function);
}

// Each row has its counterpart in tests/reference/rows.py, or in the file there that has its function's name.
std::vector<OpRow> elementwise_rows();
std::vector<OpRow> shape_rows();
std::vector<OpRow> reduction_rows();
std::vector<OpRow> loss_rows();
std::vector<OpRow> network_rows();
std::vector<OpRow> spatial_rows();
std::vector<OpRow> layer_rows();
std::vector<OpRow> sampling_rows();
std::vector<OpRow> distribution_rows();

}  // namespace spool::testing
