#pragma once

#include "spool/compile.h"
#include "src/compile/graph/graph.h"

namespace spool::graph {

/// Fills in the text, the drawing and the counts.
PlanReport describe(const Graph& graph);

}  // namespace spool::graph
