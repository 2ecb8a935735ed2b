#include "onnx/export/output_shapes.h"

#include <onnx/shape_inference/implementation.h>

#include <algorithm>

#include "layers/eval_mode.h"
#include "spool/grad_mode.h"
#include "spool/ops/creation.h"
#include "src/dispatch/op.h"

namespace spool::onnx {
namespace {

bool is_incomplete(const proto::ValueInfoProto& output) {
  return !output.has_type() || (output.type().has_tensor_type() && !output.type().tensor_type().has_shape());
}

void infer_outputs(proto::ModelProto& whole) {
  proto::shape_inference::InferShapes(whole);
  for (const proto::ValueInfoProto& inferred : whole.graph().value_info()) {
    for (proto::ValueInfoProto& output : *whole.mutable_graph()->mutable_output()) {
      if (is_incomplete(output) && output.name() == inferred.name()) output = inferred;
    }
  }
  whole.mutable_graph()->clear_value_info();
}

/// The outputs for inputs of ones, with the first open size that the model takes; none if it takes none.
Tensors sample_outputs(const Model& model) {
  const NoGrad inference;
  const nn::EvalMode mode(const_cast<Model*>(&model));  // In training mode, a run would move the running statistics.
  const StateDict weights = model.state_dict();
  const Device device = weights.empty() ? Device::cpu() : weights[0].tensor.device();
  // Sizes of 1 come last, since a Squeeze without axes would drop them.
  for (const int64_t open_size : {2, 32, 64, 1}) {
    try {
      Tensors inputs;
      for (const ValueInfo& input : model.inputs()) {
        if (!input.dtype || !input.sizes) return {};
        Shape shape(*input.sizes);
        std::ranges::replace(shape, -1, open_size);
        inputs.push_back(ones(shape, {input.dtype, device}));
      }
      return model(inputs);
    } catch (const Error&) {
      continue;
    }
  }
  return {};
}

}  // namespace

void complete_outputs(proto::ModelProto& whole, const Model& model) {
  if (std::ranges::none_of(whole.graph().output(), is_incomplete)) return;
  infer_outputs(whole);
  if (std::ranges::none_of(whole.graph().output(), is_incomplete)) return;
  // ONNX's checker wants at least the number of axes, which a run shows.
  for (int index = 0; const Tensor& sample : sample_outputs(model)) {
    proto::ValueInfoProto& output = *whole.mutable_graph()->mutable_output(index++);
    if (!is_incomplete(output)) continue;
    proto::TypeProto::Tensor& type = *output.mutable_type()->mutable_tensor_type();
    if (type.elem_type() == 0) type.set_elem_type(static_cast<int>(element_type(sample.dtype())));
    proto::TensorShapeProto& shape = *type.mutable_shape();
    while (shape.dim_size() < sample.dim()) shape.add_dim();
  }
}

}  // namespace spool::onnx
