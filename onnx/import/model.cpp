#include <algorithm>

#include "onnx/export/merged_weights.h"
#include "onnx/export/model_file.h"
#include "onnx/export/output_shapes.h"
#include "onnx/import/definition.h"
#include "onnx/import/weights/tree.h"
#include "src/dispatch/export_mode.h"

namespace spool::onnx {
namespace {

void check_input(const ValueInfo& declared, const Tensor& given) {
  const auto fits = [](int64_t wanted, int64_t size) { return wanted < 0 || wanted == size; };
  // A model that was converted with to() takes that dtype.
  const bool is_of_kind = !declared.dtype || *declared.dtype == given.dtype() ||
                          (is_floating(*declared.dtype) && is_floating(given.dtype()));
  if (is_of_kind && (!declared.sizes || std::ranges::equal(*declared.sizes, given.shape(), fits))) return;
  fail("onnx::Model", "the input \"{}\" must be {}, but is {} {}", declared.name, declared.type, given.dtype(),
       given.shape());
}

}  // namespace

Model::Model(std::shared_ptr<const Definition> definition, const StateDict& weights)
    : Hookable(Signature::other), definition_(std::move(definition)) {
  StateDict empty;  // A copy gets its tensors after it has been constructed.
  for (const auto& [path, tensor] : weights) {
    weights_.push_back(&imported::declare_weight(module_state(), path, tensor));
    empty.push_back({path, {}});
  }
  module_state().recipe = {&typeid(Model),
                           [shared = definition_, empty] { return std::unique_ptr<Model>(new Model(shared, empty)); }};
  eval();
}

const std::vector<ValueInfo>& Model::inputs() const { return definition_->inputs; }
const std::vector<ValueInfo>& Model::outputs() const { return definition_->graph->output_info; }

int64_t Model::opset() const { return imported::opsets_of(definition_->model.opset_import())[""]; }

Tensors Model::operator()(const Tensors& inputs) const {
  Tensors outputs;
  const Tensor first = with_hooks(inputs.empty() ? Tensor() : inputs[0], [&](const Tensor& input) {
    Tensors hooked = inputs;
    if (!hooked.empty()) hooked[0] = input;
    outputs = run(hooked);
    return outputs.empty() ? Tensor() : outputs[0];
  });
  if (!outputs.empty()) outputs[0] = first;
  return outputs;
}

Tensors Model::run(const Tensors& inputs) const {
  if (inputs.size() != this->inputs().size())
    fail("onnx::Model", "it takes {} inputs, but got {}", this->inputs().size(), inputs.size());
  for (std::size_t index = 0; index < inputs.size(); ++index) check_input(this->inputs()[index], inputs[index]);
  Tensors operands = inputs;
  for (const Tensor* weight : weights_) operands.push_back(*weight);
  const imported::Frame settings{common_device("onnx::Model", operands), is_training()};
  const Origin caller = dispatch_context().origin;

  return composite("imported", operands, definition_.get(), [&] {
    const OriginScope own_names(caller);
    std::vector<imported::Datum> arguments;
    for (const Tensor& operand : operands) arguments.push_back({operand});
    Tensors results;
    for (const imported::Datum& output : run_graph(*definition_->graph, std::move(arguments), settings)) {
      if (!output.tensor.defined())
        fail("onnx::Model", "the output \"{}\" is not a tensor", outputs()[results.size()].name);
      results.push_back(output.on_host ? output.tensor.clone().to(settings.device) : output.tensor);
    }
    return results;
  });
}

void Model::save(const std::filesystem::path& path) const {
  const MergedWeights merged(*this);
  proto::ModelProto model = definition_->model;
  std::vector<Initializer> weights;
  for (const auto& [name, dtype, shape] : definition_->weights) {
    const Tensor& weight = *weights_[weights.size()];
    weights.push_back({name, weight.to(dtype), weight.impl().is_parameter});
  }
  finish_model(path, model, weights, [&](proto::ModelProto& whole) {
    auto stored = whole.mutable_graph()->mutable_initializer()->end() - std::ssize(weights);
    for (const Initializer& each : weights)
      stored++->set_doc_string(std::string(each.is_trained ? kParameter : kBuffer));
    complete_outputs(whole, *this);
  });
}

}  // namespace spool::onnx
