#include <fmt/ranges.h>

#include <malloc.h>

#include <algorithm>
#include <unordered_set>

#include "onnx/import/definition.h"
#include "onnx/import/weights/tree.h"
#include "src/state/earlier_state.h"

namespace spool::onnx {
namespace imported {

ValueInfo describe(const proto::ValueInfoProto& value) {
  if (!value.type().has_tensor_type()) return {value.name(), value.has_type() ? "not a tensor" : "?"};
  const proto::TypeProto::Tensor& type = value.type().tensor_type();
  ValueInfo info{value.name(), type_name(type.elem_type()), dtype_for(type.elem_type())};
  if (!type.has_shape()) return info;
  Strings sizes;
  info.sizes.emplace();
  for (const proto::TensorShapeProto::Dimension& axis : type.shape().dim()) {
    const bool is_fixed = axis.has_dim_value() && axis.dim_value() >= 0;
    info.sizes->push_back(is_fixed ? axis.dim_value() : -1);
    info.axis_names.push_back(axis.dim_param());
    sizes.push_back(is_fixed ? std::to_string(axis.dim_value()) : axis.dim_param().empty() ? "?" : axis.dim_param());
  }
  info.type += fmt::format(" [{}]", fmt::join(sizes, ", "));
  return info;
}

}  // namespace imported

namespace {

using namespace imported;

void choose_outputs(proto::GraphProto& graph, const Strings& names) {
  std::map<std::string, proto::ValueInfoProto> described;
  for (const auto* list : {&graph.value_info(), &graph.input(), &graph.output()}) {
    for (const proto::ValueInfoProto& value : *list) described[value.name()] = value;
  }
  graph.clear_output();
  for (const std::string& name : names) (*graph.add_output() = described[name]).set_name(name);
}

/// Older files list their initializers among the inputs too.
void drop_initialized_inputs(proto::ModelProto& model) {
  std::unordered_set<std::string> initialized;
  for (const proto::TensorProto& tensor : model.graph().initializer()) initialized.insert(tensor.name());
  auto& inputs = *model.mutable_graph()->mutable_input();
  inputs.erase(std::remove_if(inputs.begin(), inputs.end(),
                              [&](const auto& input) { return initialized.contains(input.name()); }),
               inputs.end());
  model.set_ir_version(std::max<int64_t>(model.ir_version(), 4));
}

/// Reads the model and keeps the part that the outputs need.
ModelInfo prepare(proto::ModelProto& model, const Strings& outputs) {
  require(model.has_graph() && model.graph().output_size() > 0, "it has no graph with outputs");
  proto::GraphProto& graph = *model.mutable_graph();
  if (!outputs.empty()) choose_outputs(graph, outputs);
  drop_initialized_inputs(model);
  sort_nodes(graph);

  ModelInfo info;
  info.opset = opsets_of(model.opset_import())[""];
  for (const proto::ValueInfoProto& input : graph.input()) info.inputs.push_back(describe(input));
  for (const proto::ValueInfoProto& output : graph.output()) info.outputs.push_back(describe(output));
  for (const auto* list : {&graph.input(), &graph.output()}) {
    for (const proto::ValueInfoProto& value : *list) {
      const ValueInfo each = describe(value);
      if (value.has_type() && !each.dtype)
        info.unsupported.push_back(fmt::format("the type of \"{:.200}\": {:.200}", each.name, each.type));
    }
  }
  survey(model, info);
  return info;
}

/// Makes a prepared model ready to run.
std::vector<TakenWeight> complete(Model::Definition& definition, const ModelInfo& info,
                                  const std::filesystem::path& path, const LoadOptions& options) {
  require(info.unsupported.empty(), "Spool lacks:\n  {}", fmt::join(info.unsupported, "\n  "));
  std::vector<TakenWeight> weights = take_weights(definition.model, path, options);
  definition.inputs = info.inputs;
  for (const TakenWeight& each : weights)
    definition.weights.push_back({each.name, each.tensor.dtype(), each.tensor.shape()});
  definition.graph = translate(definition, path);
  return weights;
}

/// `places` are the model's own tensors.
std::shared_ptr<const EarlierLayout> earlier_layout(const std::vector<TakenWeight>& weights,
                                                    const std::vector<const Tensor*>& places) {
  Strings paths;
  Strings earlier_paths;
  std::vector<EarlierLayout::Entry> entries;
  for (const TakenWeight& each : weights) {
    const TensorImpl& own = places[entries.size()]->impl();
    entries.push_back({&own, each.path, each.earlier_path, own.is_parameter});
    paths.push_back(each.path);
    earlier_paths.push_back(each.earlier_path);
  }
  for (std::size_t position = 0; const std::size_t index : tree_order(earlier_paths)) {
    if (weights[index].was_parameter) entries[index].earlier_position = position++;
  }
  auto layout = std::make_shared<EarlierLayout>();
  for (const std::size_t index : tree_order(paths)) layout->entries.push_back(entries[index]);
  declare_earlier_layout(layout);
  return layout;
}

/// Runs `body` on the file's model, and puts the file's name into any error.
template <class Body>
auto with_model(std::string_view op, const std::filesystem::path& path, Body body) {
  const LazyMode::Scope at_once(nullptr);
  auto definition = std::make_shared<Model::Definition>();
  parse_file(op, path, definition->model);
  try {
    return body(definition);
  } catch (const Error& error) {
    fail(op, "{}: {}", path.string(), error.what());
  }
}

}  // namespace

Model load(const std::filesystem::path& path, const LoadOptions& options) {
  return with_model("onnx::load", path, [&](const std::shared_ptr<Model::Definition>& definition) {
    const ModelInfo info = prepare(definition->model, options.outputs);
    const std::vector<TakenWeight> weights = complete(*definition, info, path, options);
    malloc_trim(0);  // The file's copy of the weights has been freed, in pieces that the heap would keep.
    StateDict named;
    for (const TakenWeight& each : weights) named.push_back({each.path, each.tensor});
    Model model(definition, named);
    model.earlier_layout_ = earlier_layout(weights, model.weights_);
    return model;
  });
}

ModelInfo inspect(const std::filesystem::path& path, const LoadOptions& options) {
  return with_model("onnx::inspect", path, [&](const std::shared_ptr<Model::Definition>& definition) {
    ModelInfo info = prepare(definition->model, options.outputs);
    for (const proto::TensorProto& tensor : definition->model.graph().initializer()) {
      const Shape shape(std::span(tensor.dims().data(), tensor.dims_size()));
      const int64_t count = blank("an initializer", shape, DType::u8, Device::cpu()).numel();
      require(!__builtin_add_overflow(info.initializer_elements, count, &info.initializer_elements),
              "its initializers' sizes overflow");
    }
    try {
      for (const TakenWeight& each : complete(*definition, info, path, options)) {
        const Tensor& tensor = each.tensor;
        const Integers sizes(tensor.shape().begin(), tensor.shape().end());
        (tensor.impl().is_parameter ? info.parameters : info.buffers)
            .push_back({each.path, fmt::format("{} {}", tensor.dtype(), tensor.shape()), tensor.dtype(), sizes});
      }
    } catch (const Error& error) {
      info.refusal = error.what();
    }
    return info;
  });
}

}  // namespace spool::onnx
