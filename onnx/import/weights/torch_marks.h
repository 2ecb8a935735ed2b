#pragma once

#include <unordered_map>

#include "onnx/import/definition.h"

// What PyTorch's newer exporter records about the model that a graph came from.

namespace spool::onnx::imported {

struct Mark {
  bool is_parameter = false;
  /// If the exporter has computed the tensor from a parameter, as by transposing it: that parameter's name.
  std::string folded_from = {};
};

using Marks = std::unordered_map<std::string, Mark>;

/// By the initializers' names.
Marks read_marks(const proto::GraphProto& graph);

/// The dotted name of the module that a node came from; empty if that is the root or not recorded.
std::string recorded_module(const proto::NodeProto& node);

/// For each initializer that has been added as a copy, its original.
using Copies = std::unordered_map<std::string, std::string>;

/// The exporter stores tensors that happen to be equal once, and replaces exp, sigmoid or tanh of a scalar parameter by
/// its value. This undoes both, so that training moves the parameters that it moves in PyTorch.
void restore_parameters(proto::GraphProto& graph, const std::filesystem::path& path, Marks& marks, Copies& copies);

}  // namespace spool::onnx::imported
