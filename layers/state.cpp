#include <algorithm>

#include "spool/grad_mode.h"
#include "spool/nn/module.h"
#include "src/base/error.h"
#include "src/state/state_match.h"

// A module's tensors as a whole: copies of them, and a table of them.

namespace spool::nn {

void Module::load_state_dict(const StateDict& state) { copy_state("load", state_dict(), state); }

StateDict snapshot(const Module& module) {
  StateDict state = module.state_dict();
  for (NamedTensor& each : state) each.tensor = detach(each.tensor).clone();
  return state;
}

std::string summary(const Module& module) {
  struct Row {
    std::string name;
    std::string shapes = {};
    int64_t count = 0;
    bool is_frozen = true;
  };
  std::vector<Row> rows;
  int64_t total = 0;
  int64_t trained = 0;
  int64_t bytes = 0;
  for (const auto& [path, tensor] : module.named_parameters()) {
    const std::size_t dot = path.rfind('.');
    const std::string owner = dot == std::string::npos ? "" : path.substr(0, dot);
    if (rows.empty() || rows.back().name != owner) rows.push_back({owner});
    Row& row = rows.back();
    row.shapes += fmt::format("{}{} {}", row.shapes.empty() ? "" : ", ", path.substr(dot + 1), tensor.shape());
    row.count += tensor.numel();
    row.is_frozen &= !tensor.requires_grad();
    total += tensor.numel();
    trained += tensor.requires_grad() ? tensor.numel() : 0;
    bytes += tensor.numel() * size_of(tensor.dtype());
  }

  std::size_t width = 6;
  for (const Row& row : rows) width = std::max(width, row.name.size());
  std::string text = fmt::format("{:{}}  {:>10}  Shapes\n", "Module", width, "Parameters");
  for (const auto& [name, shapes, count, is_frozen] : rows) {
    text += fmt::format("{:{}}  {:>10}  {}{}\n", name, width, count, shapes, is_frozen ? " (frozen)" : "");
  }
  return text + fmt::format("{} parameters in {:.1f} MB, of which {} are trained\n", total,
                            static_cast<double>(bytes) / 1e6, trained);
}

}  // namespace spool::nn
