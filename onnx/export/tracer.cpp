#include "onnx/export/tracer.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace spool::onnx {
namespace {

/// A factor that itself follows a size is another in each run.
constexpr std::size_t kMostFactors = 64;

bool shares_memory(const Tensor& a, const Tensor& b) { return a.defined() && a.impl().storage == b.impl().storage; }

bool is_view_op(std::string_view name) {
  constexpr std::array<std::string_view, 11> kViews{"reshape", "flatten", "permute", "expand", "squeeze", "unsqueeze",
                                                    "slice",   "select",  "split",   "unbind", "detach"};
  return std::ranges::count(kViews, name) > 0;
}

std::size_t mixed(std::size_t hash, std::size_t value) {
  const std::size_t product = (std::rotl(hash, 23) ^ value) * 0x9E3779B97F4A7C15U;
  return product ^ product >> 32U;
}

std::size_t hash_of(std::string_view text) { return std::hash<std::string_view>()(text); }

}  // namespace

Rules all_rules(int opset) {
  Rules all = elementwise_rules(opset);
  for (const auto family : {reduction_rules, shape_rules, convolution_rules, resize_rules, layer_rules})
    all.merge(family());
  return all;
}

Tracer::Tracer(TraceContext& context, const Names& input_names, std::span<const Tensor> inputs, std::uint64_t seed)
    : context_(context), seed_(seed) {
  context.shortcuts.open_run();
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const Tensor& input = inputs[index];
    const std::string& name = input_names[index];
    const std::uint64_t version = input.impl().storage->version;
    const auto memory = std::make_shared<Memory>(Memory{name, version, true, false});
    known_.emplace(&input.impl(), Known{input.handle(), name, version, memory, hash_of(name)});
    describe(name, input);
  }
  graph_.inputs = graph_.values;
}

void Tracer::record(const Entry& entry) {
  lazy_ = LazyMode::active();
  const Scope hidden(nullptr);
  const LazyMode::Scope eager(nullptr);
  origin_ = Origin::of(entry.name).name;
  const auto rule = context_.rules.find(entry.name);
  if (rule == context_.rules.end()) refuse("the op {} cannot be exported", entry.name);
  // What brings the viewed tensor up to date must not count among the view's nodes.
  if (is_view_op(entry.name)) value(entry.inputs[0]);
  const std::size_t first_node = graph_.nodes.size();
  const Names names = rule->second(*this, entry);

  const std::span<const std::byte> settings = entry.attributes.bytes();
  std::size_t fingerprint =
      mixed(hash_of(entry.name), hash_of({reinterpret_cast<const char*>(settings.data()), settings.size()}));
  for (const Tensor& input : entry.inputs) fingerprint = mixed(fingerprint, fingerprint_of(input));
  for (std::size_t index = 0; index < names.size(); ++index) {
    const Tensor& output = entry.outputs[index];
    Known known{output.handle(), names[index], output.impl().storage->version, nullptr, mixed(fingerprint, index)};
    if (known.name.empty()) known.make = std::bind_front(make_output_, index);
    remember(entry, index, std::move(known), first_node);
  }
}

void Tracer::remember(const Entry& entry, std::size_t index, Known known, std::size_t first_node) {
  const Tensor& output = entry.outputs[index];
  const bool is_result =
      std::ranges::any_of(entry.inputs, [&](const Tensor& input) { return depends_on_inputs(input); });
  const auto base = std::ranges::find_if(entry.inputs, [&](const Tensor& each) { return shares_memory(each, output); });
  const Known* viewed = base != entry.inputs.end() ? find(*base) : nullptr;
  known.memory = viewed != nullptr
                     ? viewed->memory
                     : std::make_shared<Memory>(Memory{known.name, known.version, false, base == entry.inputs.end()});
  Memory& memory = *known.memory;
  memory.depends_on_inputs |= is_result;
  if (base != entry.inputs.end() && base->is(output)) {
    if (!memory.writable)
      refuse("{} changes an input or hidden state of the model; pass state in, and return the new state", entry.name);
    memory.version = ++known.version;
    memory.fingerprint = known.fingerprint;
    known.view = viewed->view;
    memory.writes.push_back({known.view, known.name});
  } else if (viewed != nullptr) {
    known.view = std::make_shared<ViewStep>(
        ViewStep{viewed->view, is_view_op(entry.name), viewed->name, known.name, first_node, graph_.nodes.size()});
  }
  // A copy has no node, and is made at some sizes only, so it must leave no mark.
  const auto has_its_name = [&](const Tensor& input) {
    return find(input) != nullptr && find(input)->name == known.name;
  };
  if (!known.make && std::ranges::none_of(entry.inputs, has_its_name)) describe(known.name, output);
  if (is_result) results_.emplace_back(output.impl().storage);
  known_.insert_or_assign(&output.impl(), std::move(known));
}

void Tracer::before_read(const Tensor& tensor) {
  if (depends_on_inputs(tensor)) {
    refuse("the model reads a tensor of shape {} on the host, which would freeze the example's values into the graph",
           tensor.shape());
  }
}

// Masks that were computed alike must select as many elements. In some runs all masks do, since a model may know more
// about them; in the others each has a count of its own, so that no count is mistaken for another.
std::optional<int64_t> Tracer::guess_count(const Tensor& flags) {
  if (!depends_on_inputs(flags)) return std::nullopt;
  const int64_t most = flags.numel();
  const std::size_t position = graph_.counts.size();
  if (seed_ == 0 && position < context_.example_counts.size()) return std::min(context_.example_counts[position], most);
  const std::size_t random = mixed(seed_, seed_ % 4 == 0 ? 0 : fingerprint_of(flags));
  if (random % 8 == 0) return most;
  const int64_t limit = random % 8 < 3 ? std::min<int64_t>(most, 4) : most;
  return static_cast<int64_t>(random / 8 % static_cast<std::size_t>(limit + 1));
}

void Tracer::note_count(const Entry& op) {
  if (depends_on_inputs(op.inputs[0])) graph_.counts.push_back(op.outputs[0].size(0));
}

void Tracer::note_factor(double factor) {
  if (context_.factors.size() < kMostFactors && std::ranges::count(context_.factors, factor) == 0)
    context_.factors.push_back(factor);
}

bool Tracer::are_fixed_sizes(std::span<const int64_t> sizes, std::source_location place) {
  std::size_t hash = 0;
  for (const int64_t size : sizes) hash = mixed(hash, size);
  return stays_fixed(static_cast<int64_t>(hash), place);
}

Names Tracer::on_demand(const Entry& op, std::function<std::string(std::size_t)> make) {
  make_output_ = [this, origin = origin_, make = std::move(make)](std::size_t index) {
    const std::string user = std::exchange(origin_, origin);
    std::string name = make(index);
    origin_ = user;
    return name;
  };
  return Names(op.outputs.size());
}

Graph Tracer::finish(std::span<const Tensor> outputs) {
  for (const Tensor& output : outputs) graph_.outputs.push_back({value(output), output.dtype(), output.shape()});
  const auto is_gone = [](const std::weak_ptr<Storage>& storage) { return storage.expired(); };
  std::erase_if(context_.earlier_results, is_gone);
  std::erase_if(results_, is_gone);
  context_.earlier_results.insert(results_.begin(), results_.end());
  return std::move(graph_);
}

std::string Tracer::value(const Tensor& tensor) {
  if (!tensor.defined()) return "";
  if (Known* known = find(tensor)) {
    bring_up_to_date(tensor, *known);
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

Tracer::Known* Tracer::find(const Tensor& tensor) {
  const auto found = known_.find(tensor.handle().get());
  return found == known_.end() ? nullptr : &found->second;
}

bool Tracer::depends_on_inputs(const Tensor& tensor) {
  const Known* known = find(tensor);
  return known != nullptr && known->memory->depends_on_inputs;
}

std::size_t Tracer::fingerprint_of(const Tensor& tensor) {
  if (!tensor.defined()) return 0;
  if (const Known* known = find(tensor)) return mixed(known->fingerprint, known->memory->fingerprint);
  if (is_literal(tensor)) return std::bit_cast<std::size_t>(tensor.impl().literal->as<double>());
  const auto named = outside_names_.find(tensor.handle());
  return named != outside_names_.end() ? hash_of(named->second) : 0;
}

void Tracer::describe(const std::string& name, const Tensor& tensor) {
  graph_.values.push_back({name, tensor.dtype(), tensor.shape(), graph_.nodes.size()});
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
