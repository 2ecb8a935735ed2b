#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "onnx/import/interpreter.h"

// Exporters take layers apart into many nodes. These are put together again once, when a graph is loaded, so that calls
// of any shape run the layer as one op.

namespace spool::onnx::imported {

/// A value of a graph, by how it is computed. A node that is used twice is written twice.
struct Pattern {
  /// Any value, which becomes the fused node's input at this position.
  static Pattern input(int position) { return {.position = position}; }

  /// A constant of one element and at most one axis that is this number, as nearly as its dtype allows.
  static Pattern number(double value) { return {.value = value}; }

  /// The first output of a node. The operands of `Add` and `Mul` may come in either order.
  static Pattern node(std::string_view type, std::vector<Pattern> operands) { return {type, std::move(operands)}; }

  /// Such a node, or else just its first operand.
  static Pattern maybe(std::string_view type, std::vector<Pattern> operands) {
    return {type, std::move(operands), true};
  }

  std::string_view type = {};
  std::vector<Pattern> operands = {};
  bool is_optional = false;
  int position = -1;
  std::optional<double> value = std::nullopt;
};

/// Its importer sees the attributes of all the pattern's nodes. Those of one type must have the same.
struct Fusion {
  Pattern pattern;
  Importer importer;

  /// It is made before the others, whose patterns then take it for its first node.
  bool is_inner = false;
};

/// All of them, in the order in which they are tried. In operators/fusions.cpp.
const std::vector<Fusion>& fusions();

/// Replaces the nodes that match a fusion, and whose inner results nothing else reads.
void fuse_nodes(Graph& graph);

}  // namespace spool::onnx::imported
