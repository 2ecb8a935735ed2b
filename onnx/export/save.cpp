#include <algorithm>
#include <map>
#include <unordered_set>

#include "onnx/export/merge.h"
#include "onnx/export/tracer.h"
#include "onnx/export/writer.h"
#include "spool/grad_mode.h"
#include "spool/onnx.h"
#include "spool/ops/creation.h"
#include "spool/ops/elementwise.h"
#include "spool/ops/indexing.h"
#include "src/core/deferral.h"

// C++ code computes with sizes as plain integers, which no recorder can follow. So the model is run at several sizes of
// each dynamic axis, and the runs are compared.

namespace spool::onnx {
namespace {

using AxisSizes = std::map<std::string, int64_t>;

constexpr std::size_t kProbesPerAxis = 4;
constexpr std::size_t kFewestProbes = 2;

/// Puts a module in eval mode while it lives.
class EvalMode {
 public:
  explicit EvalMode(nn::Module* module) {
    if (module == nullptr) return;
    for (nn::Module* each : module->modules()) modes_.emplace_back(each, each->is_training());
    module->eval();
  }
  // Parents come first, so each child has the last word.
  ~EvalMode() {
    for (const auto& [module, training] : modes_) module->train(training);
  }
  EvalMode(const EvalMode&) = delete;
  EvalMode& operator=(const EvalMode&) = delete;

 private:
  std::vector<std::pair<nn::Module*, bool>> modes_;
};

class Exporter {
 public:
  Exporter(const Function& function, const Tensors& examples, const SaveOptions& options)
      : function_(function), examples_(examples), inputs_(options.inputs), context_{.opset = options.opset} {
    if (!inputs_.empty() && inputs_.size() != examples.size()) {
      refuse("{} inputs are named, but there are {} examples", inputs_.size(), examples.size());
    }
    while (inputs_.size() < examples.size()) inputs_.push_back({fmt::format("input_{}", inputs_.size())});
    if (options.module != nullptr) {
      name_tensors(options.module->named_parameters());
      name_tensors(options.module->named_buffers());
    }
    for (const std::string& name : options.outputs) reserve(name);
    for (std::size_t index = 0; index < examples.size(); ++index) declare(inputs_[index], examples[index]);
  }

  Graph trace() {
    run(example_sizes_, "");
    for (std::size_t index = 0; index < inputs_.size(); ++index) {
      runs_[0].graph.inputs[index].axis_names = inputs_[index].dynamic_axes;
    }
    run(example_sizes_, "the model is called a second time");
    std::map<std::string, Integers> accepted;
    for (const auto& [axis, size] : example_sizes_) accepted[axis] = probe(axis, size);
    // A product of two axes shows only when they change together.
    for (std::size_t round = 0; round < kFewestProbes && accepted.size() > 1; ++round) {
      AxisSizes sizes;
      for (const auto& [axis, choices] : accepted) sizes[axis] = choices[(round + sizes.size()) % choices.size()];
      try_run(sizes, "all dynamic axes change");
    }
    return merge_runs(runs_);
  }

 private:
  void reserve(const std::string& name) {
    if (name.empty() || !context_.reserved_names.insert(name).second) {
      refuse("the name \"{}\" is empty, or is taken by another input, output or parameter", name);
    }
  }

  void name_tensors(const StateDict& tensors) {
    for (const auto& [name, tensor] : tensors) {
      reserve(name);
      context_.parameter_names.emplace(&tensor.impl(), name);
    }
  }

  void declare(const Input& input, const Tensor& example) {
    reserve(input.name);
    if (std::ssize(input.dynamic_axes) > example.dim()) {
      refuse("{} axes of \"{}\" are named, but its example has shape {}", input.dynamic_axes.size(), input.name,
             example.shape());
    }
    for (int axis = 0; axis < std::ssize(input.dynamic_axes); ++axis) {
      const std::string& name = input.dynamic_axes[axis];
      if (name.empty()) continue;
      const int64_t size = example_sizes_.try_emplace(name, example.size(axis)).first->second;
      if (size != example.size(axis) || size == 0) {
        refuse("the axis \"{}\" needs one positive size in all examples, but has {} and {}", name, size,
               example.size(axis));
      }
    }
  }

  /// Repeats or cuts the example, so that its values stay valid: tokens, say, or lengths.
  Tensor resized(std::size_t input, const AxisSizes& sizes) const {
    Tensor result = detach(examples_[input]);
    for (int axis = 0; const std::string& name : inputs_[input].dynamic_axes) {
      if (!name.empty()) {
        result = index_select(result, axis,
                              remainder(arange(sizes.at(name), {.device = result.device()}), result.size(axis)));
      }
      ++axis;
    }
    return result;
  }

  void run(const AxisSizes& sizes, std::string variation) {
    Names names;
    Tensors inputs;
    for (std::size_t index = 0; index < inputs_.size(); ++index) {
      names.push_back(inputs_[index].name);
      inputs.push_back(resized(index, sizes));
    }
    Tracer tracer(context_, names, inputs);
    const Tensors outputs = [&] {
      const Recorder::Scope recording(&tracer);
      return function_(inputs);
    }();
    Run next{tracer.finish(outputs), std::move(variation)};
    if (!runs_.empty()) {
      require_same_structure(runs_[0], next);
      next.graph.initializers.clear();
    }
    runs_.push_back(std::move(next));
  }

  /// A model need not accept every size: a U-Net wants multiples, and a position table has an end.
  bool try_run(const AxisSizes& sizes, std::string variation) {
    try {
      run(sizes, std::move(variation));
      return true;
    } catch (const Refusal&) {
      throw;
    } catch (const std::exception& error) {
      last_failure_ = error.what();
      return false;
    }
  }

  /// Runs at other sizes of one axis, near and far, odd and even, and returns those that the model accepts.
  Integers probe(const std::string& axis, int64_t example) {
    Integers accepted;
    std::unordered_set<int64_t> tried{0, example};
    for (const int64_t size : {example + 1, 2 * example, example + 6, 3 * example + 2, example + 2, 3 * example,
                               4 * example, example - 1, example / 2, example / 4}) {
      if (accepted.size() == kProbesPerAxis || !tried.insert(size).second) continue;
      AxisSizes sizes = example_sizes_;
      sizes[axis] = size;
      if (try_run(sizes, fmt::format("the axis \"{}\" goes from {} to {}", axis, example, size)))
        accepted.push_back(size);
    }
    if (accepted.size() < kFewestProbes) {
      refuse("the axis \"{}\" cannot be dynamic, since the model fails at other sizes: {}", axis, last_failure_);
    }
    return accepted;
  }

  const Function& function_;
  const Tensors& examples_;
  std::vector<Input> inputs_;
  TraceContext context_;
  AxisSizes example_sizes_;
  std::vector<Run> runs_;
  std::string last_failure_;
};

/// Gives the outputs their names: by renaming the node's own output where that is possible, else with an Identity.
void name_outputs(Graph& graph, Names names) {
  if (graph.outputs.empty() || (!names.empty() && names.size() != graph.outputs.size())) {
    refuse("{} outputs are named, but the model gives {}", names.size(), graph.outputs.size());
  }
  while (names.size() < graph.outputs.size()) names.push_back(fmt::format("output_{}", names.size()));
  std::unordered_set<std::string> computed;
  for (const Node& node : graph.nodes) computed.insert(node.outputs.begin(), node.outputs.end());
  std::unordered_map<std::string, std::string> renamed;
  for (std::size_t index = 0; index < names.size(); ++index) {
    const std::string old = std::exchange(graph.outputs[index].name, names[index]);
    if (!computed.contains(old) || !renamed.emplace(old, names[index]).second) {
      graph.nodes.push_back({"Identity", {old}, {names[index]}});
    }
  }
  for (Node& node : graph.nodes) {
    for (Names* list : {&node.inputs, &node.outputs}) {
      for (std::string& name : *list) {
        if (const auto found = renamed.find(name); found != renamed.end()) name = found->second;
      }
    }
  }
}

void remove_unused(Graph& graph) {
  std::unordered_set<std::string> used;
  for (const Shaped& output : graph.outputs) used.insert(output.name);
  const auto is_unused = [&](const Node& node) {
    return std::ranges::none_of(node.outputs, [&](const std::string& name) { return used.contains(name); });
  };
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (!is_unused(*node)) used.insert(node->inputs.begin(), node->inputs.end());
  }
  std::erase_if(graph.nodes, is_unused);
  std::erase_if(graph.numbers, [&](const Numbers& each) { return !used.contains(each.name); });
  std::erase_if(graph.initializers, [&](const Initializer& each) { return !used.contains(each.name); });
}

}  // namespace

void save(const std::filesystem::path& path, const Function& function, const Tensors& examples,
          const SaveOptions& options) {
  require_known_opset(options.opset);
  Deferral::flush_active();
  const Deferral::Scope eager(nullptr);
  const NoGrad inference;
  const EvalMode mode(options.module);
  Graph graph = Exporter(function, examples, options).trace();
  name_outputs(graph, options.outputs);
  remove_unused(graph);
  write_model(path, graph, options.opset);
}

}  // namespace spool::onnx
