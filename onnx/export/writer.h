#pragma once

#include <filesystem>

#include "onnx/export/graph.h"

namespace spool::onnx {

/// Throws unless files of this opset can be written.
void require_known_opset(int opset);

/// Checks the graph's types and shapes with libonnx, and then writes it. A file that is already at the path is replaced
/// only once the new one is whole.
void write_model(const std::filesystem::path& path, const Graph& graph, int opset);

}  // namespace spool::onnx
