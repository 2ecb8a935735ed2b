#pragma once

#include <span>

#include "onnx/export/graph.h"

namespace spool::onnx {

struct Run {
  Graph graph;
  std::string variation;  ///< How it differs from the first run, to complete "... changes when ".
};

/// Refuses unless the two runs have the same nodes and weights. Their numbers may differ.
void require_same_structure(const Run& first, const Run& other);

/// One graph for all the runs, in which numbers that differ between them are computed from sizes, and each output's
/// axes are named if they vary. The first run's inputs must have their axis names.
Graph merge_runs(std::span<const Run> runs);

}  // namespace spool::onnx
