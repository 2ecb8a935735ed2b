#include "onnx/export/sizes/merge.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <deque>
#include <unordered_map>

#include "onnx/export/sizes/size_formula.h"

namespace spool::onnx {
namespace {

using Kind = Expression::Kind;

/// The sizes that vary, each under the first value that has it.
class VaryingSizes {
 public:
  explicit VaryingSizes(const Observations& runs) : runs_(runs) {}

  /// Those that the node at `position` can read. The position must not fall from call to call.
  Sources before(std::size_t position) {
    const std::vector<Shaped>& values = runs_.first.values;
    for (; next_ < values.size() && values[next_].available_from <= position; ++next_) add(next_);
    return sources_;
  }

 private:
  void add(std::size_t value) {
    const bool is_input = value < runs_.first.inputs.size();
    std::vector<const Dimension*> own;
    for (int axis = 0; const Series& sizes : runs_.values[value]) {
      ++axis;
      if (sizes.empty()) continue;
      auto found = std::ranges::find(dimensions_, sizes, &Dimension::sizes);
      if (found == dimensions_.end()) {
        found = dimensions_.insert(found, {runs_.first.values[value].name, axis - 1, sizes});
        sources_.sizes.insert(sources_.sizes.begin() + input_sizes_, Expression::of(*found));
        input_sizes_ += is_input ? 1 : 0;
      }
      own.push_back(&*found);
    }
    for (unsigned subset = 0; subset < 1U << own.size(); ++subset) {
      if (std::popcount(subset) > 1) add_product(own, subset);
    }
  }

  void add_product(const std::vector<const Dimension*>& own, unsigned subset) {
    std::vector<const Dimension*> factors;
    for (std::size_t index = 0; index < own.size(); ++index) {
      if ((subset >> index & 1U) != 0) factors.push_back(own[index]);
    }
    if (std::ranges::count(products_, factors) > 0) return;
    Expression product = Expression::of(*factors[0]);
    for (const Dimension* factor : std::span(factors).subspan(1))
      product = Expression::of(Kind::multiply, {product, Expression::of(*factor)});
    sources_.products.insert(sources_.products.begin(), product);
    products_.push_back(std::move(factors));
  }

  const Observations& runs_;
  std::size_t next_ = 0;
  std::ptrdiff_t input_sizes_ = 0;
  std::deque<Dimension> dimensions_;
  std::vector<std::vector<const Dimension*>> products_;
  Sources sources_;
};

/// Appends the nodes that compute numbers, each of them once. Every value on the way is a vector.
class NumbersWriter {
 public:
  explicit NumbersWriter(Graph& graph) : graph_(graph) {}

  std::string constant(std::vector<Number> values, DType dtype) {
    std::string key = to_string(dtype);
    for (const Number& value : values)
      key +=
          is_floating(value.dtype()) ? fmt::format(" {}", value.as<double>()) : fmt::format(" {}", value.as<int64_t>());
    const auto [entry, is_new] = names_.try_emplace(key, next_name());
    if (is_new) graph_.numbers.push_back({entry->second, std::move(values), dtype, false, 0});
    return entry->second;
  }

  std::string value(const Expression& expression) {
    constexpr std::array kOperators{"Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Pow", "Log", "Ceil", "Gather"};
    if (expression.kind == Kind::constant)
      return constant({expression.constants.begin(), expression.constants.end()}, expression.dtype);
    if (const Dimension* size = expression.dimension)
      return node("Shape", {size->value}, {{"start", size->axis}, {"end", size->axis + 1}});
    Names operands;
    for (const Expression& operand : expression.operands) operands.push_back(value(operand));
    if (expression.kind == Kind::cast) return node("Cast", operands, {{"to", element_type(expression.dtype)}});
    return node(kOperators.at(static_cast<std::size_t>(expression.kind)), operands);
  }

  std::string joined(const Names& parts, bool is_scalar) {
    if (is_scalar) return node("Squeeze", parts);
    return parts.size() > 1 ? node("Concat", parts, {{"axis", 0}}) : parts[0];
  }

 private:
  std::string next_name() const { return fmt::format("sizes/{}", names_.size()); }

  std::string node(std::string type, Names inputs, std::vector<Attribute> attributes = {}) {
    std::string key = fmt::format("{}{}", type, inputs);
    for (const Attribute& attribute : attributes) key += fmt::format(" {}", std::get<int64_t>(attribute.value));
    const auto [entry, is_new] = names_.try_emplace(key, next_name());
    if (is_new) graph_.nodes.push_back({std::move(type), std::move(inputs), {entry->second}, std::move(attributes)});
    return entry->second;
  }

  Graph& graph_;
  std::unordered_map<std::string, std::string> names_;
};

class Merger {
 public:
  Merger(const Observations& runs, std::span<const double> factors) : runs_(runs), factors_(factors), sizes_(runs) {
    for (const auto& [axis, size] : runs.probes[0].sizes) sweeps_.push_back(runs.sweep(axis));
  }

  Graph merge() {
    const Graph& first = runs_.first;
    merged_ = {.inputs = first.inputs, .outputs = first.outputs, .initializers = first.initializers};
    for (std::size_t position = 0, next = 0; position <= first.nodes.size(); ++position) {
      while (next < first.numbers.size() && first.numbers[next].needed_from == position) add_numbers(next++);
      if (position == first.nodes.size()) break;
      for (std::string& input : merged_.nodes.emplace_back(first.nodes[position]).inputs) rename(input);
    }
    for (std::size_t index = 0; Shaped& output : merged_.outputs) {
      rename(output.name);
      for (int axis = 0; axis < output.shape.size(); ++axis) output.axis_names.push_back(axis_name(index, axis));
      ++index;
    }
    return std::move(merged_);
  }

 private:
  void rename(std::string& name) const {
    if (const auto found = computed_.find(name); found != computed_.end()) name = found->second;
  }

  /// As they are if every run agrees, else as nodes.
  void add_numbers(std::size_t index) {
    const Numbers& numbers = runs_.first.numbers[index];
    if (std::ranges::all_of(runs_.numbers[index], &Series::empty)) return merged_.numbers.push_back(numbers);
    Names parts;
    for (const Series& seen : runs_.numbers[index]) {
      parts.push_back(seen.empty() ? writer_.constant({numbers.values[parts.size()]}, numbers.dtype)
                                   : writer_.value(formula_for(seen, numbers).to(numbers.dtype)));
    }
    computed_[numbers.name] = writer_.joined(parts, numbers.is_scalar);
  }

  const Expression& formula_for(const Series& seen, const Numbers& numbers) {
    const auto known = std::ranges::find(formulas_, seen, &std::pair<Series, Expression>::first);
    if (known != formulas_.end()) return known->second;
    Sources sources = sizes_.before(numbers.needed_from);
    sources.sweeps = sweeps_;
    sources.factors = factors_;
    const std::optional<Expression> formula = find_formula(seen, sources);
    if (formula && (is_floating(numbers.dtype) || !is_floating(formula->dtype)))
      return formulas_.emplace_back(seen, *formula).second;
    const auto other = std::find_if(seen.begin() + 1, seen.end() - 1, [&](double value) { return value != seen[0]; });
    refuse("a number that {} is given changes from {} to {} when {}, by a rule that the graph cannot express",
           numbers.origin, seen[0], *other, runs_.variation(runs_.probes[other - seen.begin()]));
  }

  std::string axis_name(std::size_t output, int axis) const {
    const Series& sizes = runs_.outputs[output][axis];
    if (sizes.empty()) return "";
    for (std::size_t input = 0; input < merged_.inputs.size(); ++input) {
      const std::vector<Series>& own = runs_.values[input];
      if (const auto found = std::ranges::find(own, sizes); found != own.end())
        return merged_.inputs[input].axis_names[found - own.begin()];
    }
    return fmt::format("output_{}_axis_{}", output, axis);
  }

  const Observations& runs_;
  std::span<const double> factors_;
  std::vector<std::vector<std::size_t>> sweeps_;
  VaryingSizes sizes_;
  Graph merged_;
  NumbersWriter writer_{merged_};
  std::vector<std::pair<Series, Expression>> formulas_;
  std::unordered_map<std::string, std::string> computed_;
};

}  // namespace

Graph merge_runs(const Observations& runs, std::span<const double> factors) { return Merger(runs, factors).merge(); }

}  // namespace spool::onnx
