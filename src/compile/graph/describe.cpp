#include "src/compile/graph/describe.h"

#include <fmt/ranges.h>

#include <map>

// Every name here is Spool's own, so nothing needs escaping.

namespace spool::graph {
namespace {

std::string name_of(const Graph& graph, int buffer) {
  constexpr std::array kPrefixes{"in", "out", "t", "const"};
  const BufferInfo& info = graph.buffers[buffer];
  return fmt::format("{}{}", info.is_weight ? "weight" : kPrefixes.at(static_cast<int>(info.role)), buffer);
}

std::string describe(const Graph& graph, const View& view) {
  if (view.literal)
    return view.literal_slot >= 0 ? fmt::format("scalar{}", view.literal_slot)
                                  : fmt::to_string(view.literal->as<double>());
  const std::string offset = offset_of(view) == 0 ? "" : fmt::format("{:+}", offset_of(view) / size_of(view.dtype));
  return fmt::format("{}{}: {}{}", name_of(graph, buffer_of(view)), offset, view.dtype, view.shape);
}

std::string describe(const Graph& graph, const ir::Kernel& kernel, ir::Access left_out) {
  std::vector<std::string> parts;
  kernel.for_each_operand([&](const View& view, ir::Access access) {
    if (access != left_out && (view.present() || view.literal)) parts.push_back(describe(graph, view));
  });
  return fmt::to_string(fmt::join(parts, ", "));
}

std::string as_text(const Graph& graph, const std::vector<Instruction>& instructions) {
  std::string text;
  for (const Instruction& each : instructions) {
    text +=
        fmt::format("{} on {}: ({}) -> ({})\n", each.name, each.device, describe(graph, each.kernel, ir::Access::write),
                    describe(graph, each.kernel, ir::Access::read));
  }
  return text;
}

std::string as_graphviz(const Graph& graph) {
  std::string dot = "digraph plan {\n  node [shape=box];\n";
  std::map<int, std::string> sources;  // By buffer, the node that last wrote it.
  for (int position = 0; const Instruction& instruction : graph.instructions) {
    const std::string node = fmt::format("kernel{}", position++);
    dot += fmt::format("  {} [label=\"{}\\n{}\"];\n", node, instruction.name, instruction.device);
    instruction.for_each_view([&](const View& view, bool written) {
      const std::string buffer = name_of(graph, buffer_of(view));
      const auto edge = [&](const std::string& from, const std::string& to) {
        dot += fmt::format("  {} -> {} [label=\"{}{}\"];\n", from, to, view.dtype, view.shape);
      };
      if (!graph.is_temporary(view)) dot += fmt::format("  {} [shape=ellipse];\n", buffer);
      if (!written) return edge(sources.try_emplace(buffer_of(view), buffer).first->second, node);
      sources[buffer_of(view)] = node;
      if (!graph.is_temporary(view)) edge(node, buffer);
    });
  }
  return dot + "}\n";
}

}  // namespace

PlanReport describe(const Graph& graph) {
  PlanReport report{.text = as_text(graph, graph.instructions), .graphviz = as_graphviz(graph)};
  if (!graph.prologue.empty()) {
    report.text = "when the weights change:\n" + as_text(graph, graph.prologue) + "\nat every call:\n" + report.text;
  }
  for (const Instruction& each : graph.instructions)
    ++(each.kernel.is<ir::Transfer>() ? report.device_copies : report.kernels);
  return report;
}

}  // namespace spool::graph
