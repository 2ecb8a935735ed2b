#pragma once

#include "onnx/export/graph.h"

namespace spool::onnx {

/// The graph that computes `function` at every size of the dynamic axes. Refuses if there is none.
Graph trace_model(const Function& function, const std::vector<Tensor>& examples, const SaveOptions& options);

}  // namespace spool::onnx
