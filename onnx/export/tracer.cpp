#include "onnx/export/tracer.h"

#include <algorithm>

namespace spool::onnx {
namespace {

Rules all_rules(int opset) {
  Rules all = elementwise_rules(opset);
  for (const auto family : {reduction_rules, shape_rules, spatial_rules, layer_rules}) all.merge(family());
  return all;
}

bool shares_memory(const Tensor& a, const Tensor& b) { return a.defined() && a.impl().storage == b.impl().storage; }

}  // namespace

Tracer::Tracer(TraceContext& context, const Names& input_names, std::span<const Tensor> inputs)
    : context_(context), rules_(all_rules(context.opset)) {
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const Tensor& input = inputs[index];
    remember(input, {input.handle(), input_names[index], input.impl().storage->version, true, false});
  }
  graph_.inputs = graph_.values;
}

void Tracer::record(const Entry& entry) {
  const Scope hidden(nullptr);
  origin_ = entry.name;
  if (!takes_whole(entry.name)) refuse("the op {} cannot be exported", entry.name);
  const Names names = rules_.at(entry.name)(*this, entry);
  const bool depends_on_inputs = std::ranges::any_of(
      entry.inputs, [&](const Tensor& input) { return find(input) != nullptr && find(input)->depends_on_inputs; });
  for (std::size_t index = 0; index < names.size(); ++index) {
    const Tensor& output = entry.outputs[index];
    const auto base =
        std::ranges::find_if(entry.inputs, [&](const Tensor& input) { return shares_memory(input, output); });
    const bool is_view = base != entry.inputs.end();
    const bool writable = !is_view || (find(*base) != nullptr && find(*base)->writable);
    const bool in_place = is_view && base->is(output);
    if (in_place && !writable) {
      refuse("{} changes an input or hidden state of the model; pass state in, and return the new state", entry.name);
    }
    const std::uint64_t version = output.impl().storage->version + (in_place ? 1 : 0);
    remember(output, {output.handle(), names[index], version, depends_on_inputs, writable});
    if (depends_on_inputs) results_.emplace_back(output.impl().storage);
  }
}

void Tracer::before_read(const Tensor& tensor) {
  if (const Known* known = find(tensor); known != nullptr && known->depends_on_inputs) {
    refuse("the model reads a tensor of shape {} on the host, which would freeze the example's values into the graph",
           tensor.shape());
  }
}

Graph Tracer::finish(std::span<const Tensor> outputs) {
  for (const Tensor& output : outputs) graph_.outputs.push_back({value(output), output.dtype(), output.shape()});
  context_.earlier_results.insert(results_.begin(), results_.end());
  return std::move(graph_);
}

std::string Tracer::value(const Tensor& tensor) {
  if (!tensor.defined()) return "";
  if (const Known* known = find(tensor)) {
    if (known->version != tensor.impl().storage->version) {
      refuse("{} reads a tensor that was changed in place through a view; build it with cat or where", origin_);
    }
    return known->name;
  }
  const std::string name = outside_name(tensor);
  if (initializer_names_.insert(name).second) graph_.initializers.push_back({name, tensor, tensor.impl().is_parameter});
  return name;
}

std::string Tracer::value(const Tensor& tensor, DType dtype) {
  if (const std::optional<Number>& number = tensor.impl().literal) return scalar(*number, dtype);
  return tensor.dtype() == dtype ? value(tensor) : node("Cast", {value(tensor)}, {{"to", element_type(dtype)}});
}

Names Tracer::values(std::span<const Tensor> tensors, DType dtype) {
  Names names;
  for (const Tensor& tensor : tensors) names.push_back(value(tensor, dtype));
  return names;
}

Names Tracer::inputs(const Entry& op) {
  Names names;
  for (const Tensor& input : op.inputs) names.push_back(value(input));
  return names;
}

std::string Tracer::reduce(const std::string& type, const std::string& x, const Axes& axes, bool keepdim) {
  const Attribute keeps{"keepdims", int64_t{keepdim}};
  if (type == "ReduceSum" || opset() >= 18) return node(type, {x, integers(axes)}, {keeps});
  return node(type, {x}, {keeps, {"axes", Integers(axes.begin(), axes.end())}});
}

Names Tracer::imported_graph(const Entry& op) {
  Names outputs = node("", inputs(op), {}, op.outputs.size());
  graph_.nodes.back().imported = op.attributes.as<const Model::Definition*>();
  return outputs;
}

std::string Tracer::scalar(Number number, DType dtype) { return numbers({number}, dtype, true); }

std::string Tracer::integers(std::span<const int64_t> values) {
  return numbers({values.begin(), values.end()}, DType::i64, false);
}

Names Tracer::node(std::string type, Names inputs, std::vector<Attribute> attributes, std::size_t output_count) {
  while (!inputs.empty() && inputs.back().empty()) inputs.pop_back();
  Names outputs(output_count);
  for (std::string& output : outputs) output = fresh_name(origin_);
  graph_.nodes.push_back({std::move(type), std::move(inputs), outputs, std::move(attributes), origin_});
  return outputs;
}

const Tracer::Known* Tracer::find(const Tensor& tensor) const {
  const auto found = known_.find(tensor.handle().get());
  return found == known_.end() ? nullptr : &found->second;
}

void Tracer::remember(const Tensor& tensor, Known known) {
  graph_.values.push_back({known.name, tensor.dtype(), tensor.shape(), graph_.nodes.size()});
  known_.insert_or_assign(&tensor.impl(), std::move(known));
}

std::string Tracer::fresh_name(std::string_view stem) {
  std::string name = fmt::format("{}_{}", stem, next_name_++);
  return context_.reserved_names.contains(name) ? fresh_name(stem) : name;
}

std::string Tracer::outside_name(const Tensor& tensor) {
  if (context_.earlier_results.contains(tensor.impl().storage)) {
    refuse(
        "{} reads hidden state, a tensor of shape {} that an earlier call computed; pass state in, and return the "
        "new state",
        origin_, tensor.shape());
  }
  const auto [entry, is_new] = outside_names_.try_emplace(tensor.handle());
  if (is_new) {
    const auto named = context_.parameter_names.find(&tensor.impl());
    const std::string_view stem = tensor.impl().is_parameter ? "parameter" : "constant";
    entry->second = named != context_.parameter_names.end() ? named->second : fresh_name(stem);
  }
  return entry->second;
}

// The first source lends its name, unless the graph also uses that tensor as it is, or combined with others.
std::string Tracer::derived_name(std::span<const Tensor> sources) {
  std::vector<const TensorImpl*> key;
  for (const Tensor& source : sources) {
    if (find(source) != nullptr) refuse("the weights of {} must be parameters, not results of other ops", origin_);
    key.push_back(&source.impl());
  }
  const std::string own = outside_name(sources[0]);
  const auto [entry, is_new] = derived_names_.try_emplace(key, own);
  if (is_new)
    (initializer_names_.contains(own) ? entry->second : outside_names_[sources[0].handle()]) = fresh_name(own);
  return entry->second;
}

std::string Tracer::numbers(std::vector<Number> values, DType dtype, bool is_scalar) {
  graph_.numbers.push_back({fresh_name("numbers"), std::move(values), dtype, is_scalar, graph_.nodes.size(), origin_});
  return graph_.numbers.back().name;
}

}  // namespace spool::onnx
