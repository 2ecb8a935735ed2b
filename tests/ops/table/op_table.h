#pragma once

#include <memory>

#include "tests/support/testing.h"

// One row for each op, or each setting of an op. op_table_test.cpp puts every row through every check.

namespace spool::testing {

/// Stands in a shape for the size that the checks vary.
inline constexpr int64_t kBatch = -1;

struct InputSpec {
  enum class Kind : std::uint8_t { real, positive, index, length };

  Kind kind;
  Shape shape;
  int64_t limit = 0;  ///< Indices are below it, and lengths at most it.
};

inline InputSpec real(const Shape& shape) { return {InputSpec::Kind::real, shape}; }
inline InputSpec positive(const Shape& shape) { return {InputSpec::Kind::positive, shape}; }
inline InputSpec indices(int64_t limit, const Shape& shape) { return {InputSpec::Kind::index, shape, limit}; }
inline InputSpec lengths(int64_t limit) { return {InputSpec::Kind::length, {kBatch}, limit}; }

/// What a row computes, with the module that holds its weights, if it has one.
struct Subject {
  onnx::Function function;
  std::shared_ptr<nn::Module> module = nullptr;
};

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

  OpRow with(int other_flags) const { return {name, inputs, make, other_flags}; }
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

// Each row has its counterpart in tests/reference/rows.py.
std::vector<OpRow> elementwise_rows();
std::vector<OpRow> shape_rows();
std::vector<OpRow> reduction_rows();
std::vector<OpRow> loss_rows();
std::vector<OpRow> network_rows();
std::vector<OpRow> spatial_rows();
std::vector<OpRow> layer_rows();

}  // namespace spool::testing
