#pragma once

#include "onnx/tensor_proto.h"

namespace spool::onnx {

/// Appends the imported graph that a node stands for, converted to the model's opset.
void splice(proto::ModelProto& model, const Node& node);

}  // namespace spool::onnx
