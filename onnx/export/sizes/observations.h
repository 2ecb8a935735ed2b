#pragma once

#include <map>

#include "onnx/export/sizes/expression.h"

namespace spool::onnx {

using AxisSizes = std::map<std::string, int64_t>;

/// The setting of one run of the model.
struct Probe {
  AxisSizes sizes;
  /// Decides how many elements each mask selects. With 0, as many as in the examples.
  std::uint64_t seed = 0;
};

/// The sizes and numbers of many runs that have the same nodes and weights. A series is empty if nothing changed.
struct Observations {
  Observations(Graph first_graph, Probe example);

  /// Refuses unless the run has the same nodes and weights as the first.
  void add(const Graph& graph, Probe probe);

  /// How a run differs from the first, to complete "... changes when ".
  std::string variation(const Probe& probe) const;

  /// The first run, and those that differ from it only on this axis, by rising size.
  std::vector<std::size_t> sweep(const std::string& axis) const;

  Graph first;
  std::vector<Probe> probes;
  // Like the lists of those names in the graph, with a series for each element or axis.
  std::vector<std::vector<Series>> numbers;
  std::vector<std::vector<Series>> values;
  std::vector<std::vector<Series>> outputs;
};

}  // namespace spool::onnx
