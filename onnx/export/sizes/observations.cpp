#include "onnx/export/sizes/observations.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "spool/ops/elementwise.h"
#include "spool/ops/reduction.h"

namespace spool::onnx {
namespace {

bool same_elements(const Tensor& a, const Tensor& b) {
  if (a.is(b)) return true;
  if (a.shape() != b.shape() || a.dtype() != b.dtype()) return false;
  return sum(where(a == a, a != b, b == b)).item<int64_t>() == 0;
}

template <class Variation>
void require_same_structure(const Graph& a, const Graph& b, Variation variation) {
  const auto [ours, theirs] = std::ranges::mismatch(a.nodes, b.nodes);
  if (ours != a.nodes.end() || theirs != b.nodes.end()) {
    const bool differ = ours != a.nodes.end() && theirs != b.nodes.end() && ours->origin != theirs->origin;
    refuse(
        "the ops change at {}{} when {}; a loop or a branch on a size, or hidden state, cannot be exported. If the "
        "model is not meant for such sizes, say so in .ranges",
        (ours != a.nodes.end() ? ours : theirs)->origin, differ ? ", where they go on with " + theirs->origin : "",
        variation());
  }
  const auto alike = [](const Shaped& x, const Shaped& y) {
    return x.name == y.name && x.dtype == y.dtype && x.shape.size() == y.shape.size();
  };
  const auto as_long = [](const Numbers& x, const Numbers& y) {
    return x.dtype == y.dtype && x.values.size() == y.values.size();
  };
  if (!std::ranges::equal(a.outputs, b.outputs, alike) || !std::ranges::equal(a.values, b.values, alike) ||
      !std::ranges::equal(a.numbers, b.numbers, as_long) || a.initializers.size() != b.initializers.size()) {
    refuse("the outputs, or a tensor's dtype or number of axes, change when {}", variation());
  }
  for (std::size_t index = 0; index < a.initializers.size(); ++index) {
    const Initializer& each = a.initializers[index];
    if (!same_elements(each.tensor, b.initializers[index].tensor)) {
      refuse("{}, a tensor of shape {} that is hidden state or was filled on the host, changes when {}", each.name,
             each.tensor.shape(), variation());
    }
  }
}

void extend(Series& series, std::size_t earlier_runs, Number first, Number value, DType dtype) {
  const auto converted = [&](Number number) {
    if (dtype == DType::boolean) return static_cast<double>(number.as<bool>());
    return is_floating(dtype) ? number.as<double>() : static_cast<double>(number.as<int64_t>());
  };
  if (series.empty() && value.is_identical(first)) return;
  series.resize(earlier_runs, converted(first));
  series.push_back(converted(value));
}

}  // namespace

Observations::Observations(Graph first_graph, Probe example)
    : first(std::move(first_graph)), probes{std::move(example)} {
  for (const Numbers& each : first.numbers) numbers.emplace_back(each.values.size());
  for (const Shaped& each : first.values) values.emplace_back(each.shape.size());
  for (const Shaped& each : first.outputs) outputs.emplace_back(each.shape.size());
}

void Observations::add(const Graph& graph, Probe probe) {
  require_same_structure(first, graph, [&] { return variation(probe); });
  for (std::size_t index = 0; index < numbers.size(); ++index) {
    const Numbers& usual = first.numbers[index];
    for (std::size_t element = 0; Series& series : numbers[index]) {
      extend(series, probes.size(), usual.values[element], graph.numbers[index].values[element], usual.dtype);
      ++element;
    }
  }
  for (const auto& [all, list] : {std::pair{&values, &Graph::values}, {&outputs, &Graph::outputs}}) {
    for (std::size_t index = 0; index < all->size(); ++index) {
      for (int axis = 0; Series& series : (*all)[index]) {
        extend(series, probes.size(), (first.*list)[index].shape[axis], (graph.*list)[index].shape[axis], DType::i64);
        ++axis;
      }
    }
  }
  probes.push_back(std::move(probe));
}

std::string Observations::variation(const Probe& probe) const {
  Names changes;
  for (const auto& [axis, example] : probes[0].sizes) {
    if (const int64_t size = probe.sizes.at(axis); size != example)
      changes.push_back(fmt::format("the axis \"{}\" goes from {} to {}", axis, example, size));
  }
  if (probe.seed != 0) changes.emplace_back("a mask selects another number of elements");
  return changes.empty() ? "the model is called a second time" : fmt::to_string(fmt::join(changes, " and "));
}

std::vector<std::size_t> Observations::sweep(const std::string& axis) const {
  std::map<int64_t, std::size_t> by_size;
  for (std::size_t run = 0; run < probes.size(); ++run) {
    const auto is_unchanged = [&](const auto& a, const auto& b) { return a.first == axis || a == b; };
    if (std::ranges::equal(probes[run].sizes, probes[0].sizes, is_unchanged))
      by_size.emplace(probes[run].sizes.at(axis), run);
  }
  std::vector<std::size_t> runs;
  for (const auto& [size, run] : by_size) runs.push_back(run);
  return runs;
}

}  // namespace spool::onnx
