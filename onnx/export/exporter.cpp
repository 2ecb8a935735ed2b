#include "onnx/export/exporter.h"

#include <algorithm>
#include <optional>
#include <set>

#include "onnx/export/merged_weights.h"
#include "onnx/export/sizes/dry_run.h"
#include "onnx/export/sizes/merge.h"
#include "onnx/export/sizes/survey.h"
#include "onnx/export/tracer.h"
#include "spool/grad_mode.h"
#include "spool/ops/creation.h"
#include "spool/ops/elementwise.h"
#include "spool/ops/indexing.h"

// C++ code computes with sizes as plain integers, which no exporter can follow. So the model is traced at thousands of
// sizes, without running its kernels, and the runs are compared.

namespace spool::onnx {
namespace {

/// How many nodes and kernels the runs of an export may add up to, which takes a few seconds.
constexpr int64_t kWorkBudget = 2'000'000;
constexpr int64_t kMostRuns = 6144;
constexpr std::size_t kFewestSizes = 3;
/// No machine holds such a tensor, and formulas could not be checked exactly on its sizes.
constexpr int64_t kMostElements = int64_t{1} << 50;

class Exporter {
 public:
  Exporter(const Function& function, const Tensors& examples, const SaveOptions& options)
      : function_(function), examples_(examples), inputs_(options.inputs), context_{.opset = options.opset} {
    if (!inputs_.empty() && inputs_.size() != examples.size()) {
      refuse("{} inputs are named, but there are {} examples", inputs_.size(), examples.size());
    }
    while (inputs_.size() < examples.size()) inputs_.push_back({fmt::format("input_{}", inputs_.size())});
    if (options.module != nullptr) {
      name_tensors(merged_.emplace(*options.module).tensors());
      name_tensors(options.module->named_parameters());
      name_tensors(options.module->named_buffers());
    }
    for (const std::string& name : options.outputs) reserve(name);
    for (std::size_t index = 0; index < examples.size(); ++index) declare(inputs_[index], examples[index]);
    set_ranges(options.ranges);
  }

  Graph trace() {
    // Hidden state shows in a second call. Both calls are real, so that whatever the model keeps has values.
    Observations twice = first_run();
    context_.example_counts = twice.first.counts;
    observe(twice, {example_sizes_});
    Graph graph = merge_runs(twice, {});
    if (example_sizes_.empty() && twice.first.counts.empty()) return graph;

    skips_kernels_ = true;
    if (!try_observe(twice, {example_sizes_})) {
      if (!twice.first.counts.empty())
        refuse("nonzero cannot be exported from a model that needs values: {}", failure_);
      skips_kernels_ = false;
    }
    while (true) {
      context_.shortcuts.start_over();
      Observations runs = first_run();
      if (survey(runs)) return merge_runs(runs, context_.factors);
    }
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

  void set_ranges(const std::map<std::string, AxisRange>& given) {
    for (const auto& [axis, range] : given) {
      if (!example_sizes_.contains(axis)) refuse("\"{}\" has a range, but is not the name of a dynamic axis", axis);
      const int64_t size = example_sizes_.at(axis);
      if (range.min < 0 || range.multiple_of < 1 || size < range.min || size > range.max.value_or(size) ||
          size % range.multiple_of != 0) {
        refuse("the range of the axis \"{}\" must not start below 0, and must hold the example's size, {}", axis, size);
      }
    }
    ranges_ = given;
    for (const auto& [axis, size] : example_sizes_) ranges_.try_emplace(axis);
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

  Tensor placeholder(std::size_t input, const AxisSizes& sizes) const {
    Shape shape = examples_[input].shape();
    for (int axis = 0; const std::string& name : inputs_[input].dynamic_axes) {
      if (!name.empty()) shape[axis] = sizes.at(name);
      ++axis;
    }
    return without_values(blank("onnx::save", shape, examples_[input].dtype(), examples_[input].device()));
  }

  Graph run(const Probe& probe, DryRun& dry_run) {
    Names names;
    Tensors inputs;
    for (std::size_t index = 0; index < inputs_.size(); ++index) {
      names.push_back(inputs_[index].name);
      inputs.push_back(skips_kernels_ ? placeholder(index, probe.sizes) : resized(index, probe.sizes));
    }
    Tracer tracer(context_, names, inputs, probe.seed);
    const Tensors outputs = [&] {
      const LazyMode::Scope skipping(skips_kernels_ ? &dry_run : nullptr);
      const ExportMode::Scope recording(&tracer);
      return function_(inputs);
    }();
    return tracer.finish(outputs);
  }

  Observations first_run() {
    DryRun dry_run;
    Graph graph = run({example_sizes_}, dry_run);
    context_.shortcuts.close_run();
    work_per_run_ = static_cast<int64_t>(graph.nodes.size() + dry_run.kernel_count()) + 1;
    for (std::size_t index = 0; index < inputs_.size(); ++index)
      graph.inputs[index].axis_names = inputs_[index].dynamic_axes;
    return {std::move(graph), {example_sizes_}};
  }

  void observe(Observations& runs, const Probe& probe) {
    DryRun unused;
    runs.add(run(probe, unused), probe);
  }

  /// A model need not accept every size: a U-Net wants multiples, and a position table has an end.
  bool try_observe(Observations& runs, const Probe& probe) {
    DryRun dry_run;
    Graph graph;
    try {
      graph = run(probe, dry_run);
    } catch (const Refusal& refusal) {
      dry_run.flush();
      throw Refusal(fmt::format("{} (when {})", refusal.what(), runs.variation(probe)));
    } catch (const std::exception& error) {
      failure_ = error.what();
      return false;
    }
    if (std::ranges::any_of(graph.values, [](const Shaped& each) { return each.shape.numel() > kMostElements; }))
      return false;
    if (context_.shortcuts.close_run()) {
      is_outdated_ = true;
      return false;
    }
    try {
      runs.add(graph, probe);
    } catch (const Refusal&) {
      // The model may have kept a table that it made for this size.
      dry_run.flush();
      throw;
    }
    return true;
  }

  /// False if a shortcut of the first run fails at another size, so that all runs have to be made again without it.
  bool survey(Observations& runs) {
    is_outdated_ = false;
    const Survey plan{ranges_, std::min(kWorkBudget / work_per_run_, kMostRuns), skips_kernels_,
                      !runs.first.counts.empty()};
    survey_sizes(plan, runs, [&](const Probe& probe) { return !is_outdated_ && try_observe(runs, probe); });
    if (is_outdated_) return false;
    for (const auto& [axis, range] : ranges_) {
      std::set<int64_t> sizes;
      for (const Probe& probe : runs.probes) sizes.insert(probe.sizes.at(axis));
      if (sizes.size() < kFewestSizes && !(range.max && *range.max - range.min < 2 * range.multiple_of))
        refuse("the axis \"{}\" cannot be dynamic, since the model fails at other sizes: {}", axis, failure_);
    }
    return true;
  }

  const Function& function_;
  const Tensors& examples_;
  std::vector<Input> inputs_;
  std::optional<MergedWeights> merged_;
  TraceContext context_;
  AxisSizes example_sizes_;
  std::map<std::string, AxisRange> ranges_;
  bool skips_kernels_ = false;
  bool is_outdated_ = false;
  int64_t work_per_run_ = 1;
  std::string failure_;
};

}  // namespace

Graph trace_model(const Function& function, const Tensors& examples, const SaveOptions& options) {
  return Exporter(function, examples, options).trace();
}

}  // namespace spool::onnx
