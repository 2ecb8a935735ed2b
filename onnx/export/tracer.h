#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "onnx/export/graph.h"
#include "src/core/recorder.h"

namespace spool::onnx {

class Tracer;

/// Translates one op, and returns the names of its outputs.
using Rule = std::function<Names(Tracer& graph, const Recorder::Entry& op)>;
using Rules = std::unordered_map<std::string_view, Rule>;

/// What all runs of one export share.
struct TraceContext {
  int opset = 17;
  std::unordered_map<const TensorImpl*, std::string> parameter_names = {};
  std::unordered_set<std::string> reserved_names = {};
  /// Memory that earlier runs computed from their inputs. Meeting it again means that the model kept it.
  std::set<std::weak_ptr<Storage>, std::owner_less<>> earlier_results = {};
};

/// Turns the ops of one run of a model into a graph as they happen.
class Tracer final : public Recorder {
 public:
  Tracer(TraceContext& context, const Names& input_names, std::span<const Tensor> inputs);

  bool takes_whole(std::string_view name) const override { return rules_.contains(name); }
  void record(const Entry& entry) override;
  void before_read(const Tensor& tensor) override;
  Graph finish(std::span<const Tensor> outputs);

  // For the rules that translate ops.

  int opset() const { return context_.opset; }

  /// A tensor's name in the graph, or "" if it is undefined. A tensor from outside the run becomes an initializer.
  std::string value(const Tensor& tensor);
  /// The same, for a tensor or a number, converted to a dtype.
  std::string value(const Tensor& tensor, DType dtype);

  Names values(std::span<const Tensor> tensors, DType dtype);
  Names as_result_type(const Entry& op) { return values(op.inputs, op.outputs[0].dtype()); }
  Names inputs(const Entry& op);

  std::string scalar(Number number, DType dtype);
  std::string integers(std::span<const int64_t> values);
  std::string integers(std::initializer_list<int64_t> values) {
    return integers(std::span(values.begin(), values.end()));
  }

  /// An initializer that `make` computes from parameters, named after the first of them.
  template <class Make>
  std::string derived_initializer(std::span<const Tensor> sources, Make make) {
    const std::string name = derived_name(sources);
    if (initializer_names_.insert(name).second) graph_.initializers.push_back({name, make()});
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
  struct Known {
    std::weak_ptr<TensorImpl> identity;  ///< Keeps the address from being reused, without keeping the elements.
    std::string name;
    std::uint64_t version;
    bool depends_on_inputs;
    bool writable;  ///< Its memory was made during this run.
  };

  const Known* find(const Tensor& tensor) const;
  void remember(const Tensor& tensor, Known known);
  std::string fresh_name(std::string_view stem);
  std::string outside_name(const Tensor& tensor);
  std::string derived_name(std::span<const Tensor> sources);
  std::string numbers(std::vector<Number> values, DType dtype, bool is_scalar);

  TraceContext& context_;
  Rules rules_;
  Graph graph_;
  std::unordered_map<const TensorImpl*, Known> known_;
  std::unordered_map<std::shared_ptr<TensorImpl>, std::string> outside_names_;
  std::map<std::vector<const TensorImpl*>, std::string> derived_names_;
  std::unordered_set<std::string> initializer_names_;
  std::vector<std::weak_ptr<Storage>> results_;
  std::string origin_;
  int64_t next_name_ = 0;
};

// By op family, each in a file of its own. An op that is made of others and has no rule is exported as those.
Rules elementwise_rules(int opset);
Rules reduction_rules();
Rules shape_rules();
Rules spatial_rules();
Rules layer_rules();

}  // namespace spool::onnx
