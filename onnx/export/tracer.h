#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "onnx/export/graph.h"
#include "onnx/export/rules/shortcuts.h"
#include "src/dispatch/export_mode.h"

namespace spool::onnx {

class Tracer;

/// Translates one op, and returns the names of its outputs.
using Rule = std::function<Names(Tracer& graph, const ExportMode::Entry& op)>;
using Rules = std::unordered_map<std::string_view, Rule>;

// By op family, each in a file of its own. An op that is made of others and has no rule is exported as those.
Rules elementwise_rules(int opset);
Rules reduction_rules();
Rules shape_rules();
Rules convolution_rules();
Rules resize_rules();
Rules layer_rules();
Rules all_rules(int opset);

struct ByIdentity {
  bool operator()(const Tensors& a, const Tensors& b) const {
    return std::ranges::lexicographical_compare(a, b, {}, &Tensor::handle, &Tensor::handle);
  }
};

/// What all runs of one export share.
struct TraceContext {
  int opset = 17;
  Rules rules = all_rules(opset);
  Shortcuts shortcuts = {};
  Integers example_counts = {};
  std::vector<double> factors = {};  ///< Reals by which ops multiply sizes.
  std::map<Tensors, Tensor, ByIdentity> derived_weights = {};
  std::unordered_map<const TensorImpl*, std::string> parameter_names = {};
  std::unordered_set<std::string> reserved_names = {};
  /// Memory that earlier runs computed from their inputs. Meeting it again means that the model kept it.
  std::set<std::weak_ptr<Storage>, std::owner_less<>> earlier_results = {};
};

/// Turns the ops of one run of a model into a graph as they happen.
class Tracer final : public ExportMode {
 public:
  /// `seed` is that of a Probe.
  Tracer(TraceContext& context, const Names& input_names, std::span<const Tensor> inputs, std::uint64_t seed);

  bool takes_whole(std::string_view name) const override { return context_.rules.contains(name); }
  void record(const Entry& entry) override;
  void before_read(const Tensor& tensor) override;
  bool holds_always(bool condition, std::source_location place) override {
    return context_.shortcuts.holds_always(condition, place);
  }
  bool stays_fixed(int64_t size, std::source_location place) override {
    return context_.shortcuts.stays_fixed(size, place);
  }
  std::optional<int64_t> guess_count(const Tensor& flags) override;
  Graph finish(std::span<const Tensor> outputs);

  // For the rules that translate ops.

  int opset() const { return context_.opset; }

  /// Like the functions of these names in export_mode.h, which see no exporter from within a rule.
  bool at_every_size(bool condition, std::source_location place = std::source_location::current()) {
    return holds_always(condition, place);
  }
  bool are_fixed_sizes(std::span<const int64_t> sizes, std::source_location place = std::source_location::current());

  /// Runs a function that is written with ops, and adds those to the graph.
  template <class Function>
  auto traced(Function function) {
    const Scope recording(this);
    const LazyMode::Scope deferring(lazy_);
    return function();
  }

  /// The same, except that with `is_constant` its results become initializers.
  template <class Function>
  auto traced_unless(bool is_constant, Function function) {
    return is_constant ? function() : traced(function);
  }

  /// The outputs of an op whose number of outputs may vary. Only those that the model uses are made, by `make(index)`.
  Names on_demand(const Entry& op, std::function<std::string(std::size_t)> make);

  void note_count(const Entry& op);
  void note_factor(double factor);

  /// A tensor's name in the graph, or "" if it is undefined. A tensor from outside the run becomes an initializer.
  std::string value(const Tensor& tensor);
  /// The same, for a tensor or a number, converted to a dtype.
  std::string value(const Tensor& tensor, DType dtype);

  Names values(std::span<const Tensor> tensors, DType dtype);
  Names as_result_type(const Entry& op) { return values(op.inputs, op.outputs[0].dtype()); }
  Names inputs(const Entry& op);

  std::string numbers(std::vector<Number> values, DType dtype, bool is_scalar);
  std::string scalar(Number number, DType dtype);
  std::string integers(std::span<const int64_t> values);
  std::string integers(std::initializer_list<int64_t> values) {
    return integers(std::span(values.begin(), values.end()));
  }

  /// An initializer that `make` computes from parameters, named after the first of them.
  template <class Make>
  std::string derived_initializer(std::span<const Tensor> sources, Make make) {
    const std::string name = derived_name(sources);
    Tensor& derived = context_.derived_weights[Tensors(sources.begin(), sources.end())];
    if (!derived.defined()) derived = make();
    if (initializer_names_.insert(name).second)
      graph_.initializers.push_back({name, derived, sources[0].impl().is_parameter});
    return name;
  }

  /// Appends a node, and returns its outputs.
  Names node(std::string type, Names inputs, std::vector<Attribute> attributes, std::size_t output_count);
  std::string node(std::string type, Names inputs, std::vector<Attribute> attributes = {}) {
    return node(std::move(type), std::move(inputs), std::move(attributes), 1).front();
  }

  Names imported_graph(const Entry& op);

  /// One of the Reduce operators, which take their axes in a way that depends on the opset.
  std::string reduce(const std::string& type, const std::string& x, const Axes& axes, bool keepdim);

 private:
  /// How a view follows from the one before it, or from the tensor that owns the memory if there is none.
  struct ViewStep {
    std::shared_ptr<const ViewStep> parent;
    bool is_plain_view;  ///< Otherwise its op returned its input only because it had nothing to do.
    std::string from;
    std::string to = {};
    std::size_t first_node = 0;
    std::size_t end_node = 0;
  };

  struct Write {
    std::shared_ptr<const ViewStep> view;
    std::string values;
  };

  /// What a tensor and its views share.
  struct Memory {
    std::string name;  ///< Of the owner, before the writes.
    std::uint64_t version;
    bool depends_on_inputs;
    bool writable;  ///< It was made during this run.
    std::vector<Write> writes = {};
    std::size_t fingerprint = 0;  ///< Of the writes.
  };

  struct Known {
    std::weak_ptr<TensorImpl> identity;  ///< Keeps the address from being reused, without keeping the elements.
    std::string name;
    std::uint64_t version;
    std::shared_ptr<Memory> memory;
    std::size_t fingerprint;  ///< The same for tensors that were computed in the same way.
    std::shared_ptr<ViewStep> view = nullptr;
    std::function<std::string()> make = nullptr;  ///< For an output that is made on demand.
  };

  Known* find(const Tensor& tensor);
  bool depends_on_inputs(const Tensor& tensor);
  std::size_t fingerprint_of(const Tensor& tensor);
  void remember(const Entry& entry, std::size_t index, Known known, std::size_t first_node);
  void describe(const std::string& name, const Tensor& tensor);

  // In writes.cpp.
  void bring_up_to_date(const Tensor& tensor, Known& known);
  std::string contents(Memory& memory);
  std::string replay(const ViewStep* view, const std::string& owner);

  std::string fresh_name(std::string_view stem);
  std::string outside_name(const Tensor& tensor);
  std::string derived_name(std::span<const Tensor> sources);

  TraceContext& context_;
  std::uint64_t seed_;
  LazyMode* lazy_ = nullptr;  ///< The model's. Rules run without it.
  std::function<std::string(std::size_t)> make_output_;
  Graph graph_;
  std::unordered_map<const TensorImpl*, Known> known_;
  std::unordered_map<std::shared_ptr<TensorImpl>, std::string> outside_names_;
  std::map<std::vector<const TensorImpl*>, std::string> derived_names_;
  std::unordered_set<std::string> initializer_names_;
  std::vector<std::weak_ptr<Storage>> results_;
  std::string origin_;
  int64_t next_name_ = 0;
};

}  // namespace spool::onnx
