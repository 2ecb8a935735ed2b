#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "onnx/element_type.h"
#include "spool/onnx.h"
#include "spool/tensor.h"
#include "src/base/error.h"

// An ONNX graph as plain data, which is easy to compare and to rewrite. Only the writer knows protobuf.

namespace spool::onnx {

using std::int64_t;
using Names = std::vector<std::string>;
using Integers = std::vector<int64_t>;

struct Attribute {
  std::string name;
  std::variant<int64_t, float, Integers, std::string, Names> value;

  bool operator==(const Attribute&) const = default;
};

struct Node {
  std::string type;
  Names inputs;  ///< "" for one that is left out.
  Names outputs;
  std::vector<Attribute> attributes = {};
  std::string origin = {};  ///< The Spool op that it comes from.
  /// In place of an operator: an imported graph, on its inputs and then its weights.
  const Model::Definition* imported = nullptr;

  bool operator==(const Node&) const = default;
};

/// A number or a list of them that the model's code supplied, and may have computed from a size.
struct Numbers {
  std::string name;
  std::vector<Number> values;
  DType dtype;
  bool is_scalar;
  std::size_t needed_from;  ///< The position of the first node that could read it.
  std::string origin = {};
};

struct Initializer {
  std::string name;
  Tensor tensor;
  bool is_trained = true;
};

/// A value whose shape was seen.
struct Shaped {
  std::string name;
  DType dtype;
  Shape shape;
  std::size_t available_from = 0;  ///< The position of the first node that could read it.
  Names axis_names = {};           ///< For the graph's inputs and outputs: "" where the size is fixed.
};

struct Graph {
  std::vector<Shaped> inputs = {};
  std::vector<Shaped> outputs = {};
  std::vector<Shaped> values = {};  ///< The inputs, then the result of every Spool op.
  std::vector<Node> nodes = {};
  std::vector<Numbers> numbers = {};
  std::vector<Initializer> initializers = {};
  Integers counts = {};  ///< How many elements each mask selected, for the masks that depend on the inputs.
};

/// Something that the graph cannot express, as opposed to an error in the model's own code.
struct Refusal : Error {
  using Error::Error;
};

template <class... Arguments>
[[noreturn]] void refuse(fmt::format_string<const Arguments&...> message, const Arguments&... arguments) {
  throw Refusal("onnx::save: " + fmt::format(message, arguments...));
}

}  // namespace spool::onnx
