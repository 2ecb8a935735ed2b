#include "onnx/export/merge.h"

#include <algorithm>

#include "onnx/export/size_formula.h"
#include "spool/ops/elementwise.h"
#include "spool/ops/reduction.h"

namespace spool::onnx {
namespace {

bool same_elements(const Tensor& a, const Tensor& b) {
  if (a.is(b)) return true;
  if (a.shape() != b.shape() || a.dtype() != b.dtype()) return false;
  return sum(where(a == a, a != b, b == b)).item<int64_t>() == 0;
}

template <class Get>
Integers over_runs(std::span<const Run> runs, Get get) {
  Integers sizes;
  for (const Run& run : runs) sizes.push_back(get(run.graph));
  return sizes;
}

bool varies(const Integers& sizes) { return std::ranges::count(sizes, sizes[0]) != std::ssize(sizes); }

/// The varying dimensions that the node at `position` could read, the nearest first, without repeats.
std::vector<Dimension> dimensions_before(std::span<const Run> runs, std::size_t position) {
  std::vector<Dimension> found;
  const std::vector<Shaped>& values = runs[0].graph.values;
  for (std::size_t index = values.size(); index-- > 0;) {
    if (values[index].available_from > position) continue;
    for (int axis = 0; axis < values[index].shape.size(); ++axis) {
      const Integers sizes = over_runs(runs, [&](const Graph& graph) { return graph.values[index].shape[axis]; });
      if (varies(sizes) && std::ranges::count(found, sizes, &Dimension::sizes) == 0) {
        found.push_back({values[index].name, axis, sizes});
      }
    }
  }
  return found;
}

/// Appends the nodes that compute one list of numbers. Every value on the way is a vector.
class NumbersWriter {
 public:
  NumbersWriter(Graph& graph, const Numbers& numbers) : graph_(graph), numbers_(numbers) {}

  void add(Number fixed) { parts_.push_back(constant(fixed, numbers_.dtype)); }

  void add(const SizeFormula& formula) {
    std::string value = size_of(*formula.factors[0]);
    for (const Dimension* factor : std::span(formula.factors).subspan(1))
      value = node("Mul", {value, size_of(*factor)});
    if (formula.multiplier != 1) value = node("Mul", {value, constant(formula.multiplier, DType::i64)});
    if (formula.addend != nullptr) value = node("Add", {value, size_of(*formula.addend)});
    if (formula.offset != 0) value = node("Add", {value, constant(formula.offset, DType::i64)});
    if (formula.divisor != 1) value = node("Div", {value, constant(formula.divisor, DType::i64)});
    if (formula.is_real) {
      value = node("Pow", {cast(value, DType::f64), constant(formula.exponent, DType::f64)});
      value = node("Mul", {value, constant(formula.scale, DType::f64)});
    }
    parts_.push_back(formula.is_real || numbers_.dtype != DType::i64 ? cast(value, numbers_.dtype) : value);
  }

  void finish() {
    if (numbers_.is_scalar) {
      node("Squeeze", parts_);
    } else if (parts_.size() > 1) {
      node("Concat", parts_, {{"axis", 0}});
    }
    graph_.nodes.back().outputs = {numbers_.name};
  }

 private:
  std::string next_name() { return fmt::format("{}/{}", numbers_.name, count_++); }

  std::string node(std::string type, Names inputs, std::vector<Attribute> attributes = {}) {
    graph_.nodes.push_back({std::move(type), std::move(inputs), {next_name()}, std::move(attributes)});
    return graph_.nodes.back().outputs[0];
  }

  std::string constant(Number value, DType dtype) {
    graph_.numbers.push_back({next_name(), {value}, dtype, false, 0});
    return graph_.numbers.back().name;
  }

  std::string size_of(const Dimension& dimension) {
    return node("Shape", {dimension.value}, {{"start", dimension.axis}, {"end", dimension.axis + 1}});
  }

  std::string cast(const std::string& value, DType dtype) {
    return node("Cast", {value}, {{"to", element_type(dtype)}});
  }

  Graph& graph_;
  const Numbers& numbers_;
  Names parts_;
  int count_ = 0;
};

/// Adds the numbers at `index` to `merged`: as they are if every run agrees, else as nodes.
void merge_numbers(std::span<const Run> runs, std::size_t index, Graph& merged) {
  const Numbers& numbers = runs[0].graph.numbers[index];
  const auto differs_at = [&](std::size_t element) {
    return std::ranges::find_if(runs, [&](const Run& run) {
      return !run.graph.numbers[index].values[element].is_identical(numbers.values[element]);
    });
  };
  bool fixed = true;
  for (std::size_t element = 0; element < numbers.values.size(); ++element) fixed &= differs_at(element) == runs.end();
  if (fixed) return merged.numbers.push_back(numbers);

  const std::vector<Dimension> dimensions = dimensions_before(runs, numbers.needed_from);
  NumbersWriter writer(merged, numbers);
  for (std::size_t element = 0; element < numbers.values.size(); ++element) {
    const auto other = differs_at(element);
    std::vector<Number> seen;
    for (const Run& run : runs) seen.push_back(run.graph.numbers[index].values[element]);
    if (other == runs.end()) {
      writer.add(seen[0]);
    } else if (const std::optional<SizeFormula> formula = find_formula(seen, dimensions)) {
      writer.add(*formula);
    } else {
      refuse("a number that {} is given changes from {} to {} when {}, by a rule that the graph cannot express",
             numbers.origin, seen[0].as<double>(), seen[other - runs.begin()].as<double>(), other->variation);
    }
  }
  writer.finish();
}

std::string axis_name(std::span<const Run> runs, std::size_t output, int axis) {
  const Integers sizes = over_runs(runs, [&](const Graph& graph) { return graph.outputs[output].shape[axis]; });
  if (!varies(sizes)) return "";
  const std::vector<Shaped>& inputs = runs[0].graph.inputs;
  for (std::size_t input = 0; input < inputs.size(); ++input) {
    for (int each = 0; each < std::ssize(inputs[input].axis_names); ++each) {
      if (sizes == over_runs(runs, [&](const Graph& graph) { return graph.inputs[input].shape[each]; })) {
        return inputs[input].axis_names[each];
      }
    }
  }
  return fmt::format("output_{}_axis_{}", output, axis);
}

}  // namespace

void require_same_structure(const Run& first, const Run& other) {
  const Graph& a = first.graph;
  const Graph& b = other.graph;
  const auto [ours, theirs] = std::ranges::mismatch(a.nodes, b.nodes);
  if (ours != a.nodes.end() || theirs != b.nodes.end()) {
    refuse("the ops change at {} when {}; a loop or a branch on a size, or hidden state, cannot be exported",
           (theirs != b.nodes.end() ? theirs : ours)->origin, other.variation);
  }
  const auto alike = [](const Shaped& x, const Shaped& y) {
    return x.name == y.name && x.shape.size() == y.shape.size();
  };
  const auto as_long = [](const Numbers& x, const Numbers& y) { return x.values.size() == y.values.size(); };
  if (!std::ranges::equal(a.outputs, b.outputs, alike) || !std::ranges::equal(a.values, b.values, alike) ||
      !std::ranges::equal(a.numbers, b.numbers, as_long) || a.initializers.size() != b.initializers.size()) {
    refuse("the outputs, or the number of axes of a tensor, change when {}", other.variation);
  }
  for (std::size_t index = 0; index < a.initializers.size(); ++index) {
    const auto& [name, tensor, is_trained] = a.initializers[index];
    if (!same_elements(tensor, b.initializers[index].tensor)) {
      refuse("{}, a tensor of shape {} that is hidden state or was filled on the host, changes when {}", name,
             tensor.shape(), other.variation);
    }
  }
}

Graph merge_runs(std::span<const Run> runs) {
  const Graph& first = runs[0].graph;
  Graph merged{.inputs = first.inputs, .outputs = first.outputs, .initializers = first.initializers};
  std::size_t next_numbers = 0;
  for (std::size_t position = 0; position <= first.nodes.size(); ++position) {
    while (next_numbers < first.numbers.size() && first.numbers[next_numbers].needed_from == position) {
      merge_numbers(runs, next_numbers++, merged);
    }
    if (position < first.nodes.size()) merged.nodes.push_back(first.nodes[position]);
  }
  for (std::size_t output = 0; output < merged.outputs.size(); ++output) {
    for (int axis = 0; axis < merged.outputs[output].shape.size(); ++axis) {
      merged.outputs[output].axis_names.push_back(axis_name(runs, output, axis));
    }
  }
  return merged;
}

}  // namespace spool::onnx
