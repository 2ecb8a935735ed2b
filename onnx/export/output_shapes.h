#pragma once

#include "onnx/tensor_proto.h"

namespace spool::onnx {

/// Gives a type and a shape to each output that lacks them, as an inner value that was chosen as an output may. `whole`
/// is the file that `model` is about to be saved as, with its weights.
void complete_outputs(proto::ModelProto& whole, const Model& model);

}  // namespace spool::onnx
