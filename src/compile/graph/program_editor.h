#pragma once

#include <functional>
#include <vector>

#include "src/compile/graph/graph.h"

namespace spool::graph {

/// How many of the outputs of a pointwise kernel or a reduction are stored for each element.
inline int stored_outputs(const ir::Kernel& kernel) {
  const auto* reduction = kernel.as<ir::Reduction>();
  return reduction != nullptr ? reduction->stored_outputs : static_cast<int>(kernel.program()->outputs().size());
}

/// Adds the names that `all` lacks; both are lists separated by " + ".
void add_names(std::string& all, std::string_view more);

/// Builds one program instruction that does what several would do in turn, over the same elements. A value that one
/// stores and a later one loads is passed on directly, rounded as the store would have.
class ProgramEditor {
 public:
  /// The device, the shape and the arithmetic type are those of `like`.
  explicit ProgramEditor(const Instruction& like);

  /// Whether a value stored in this dtype can be passed on.
  static bool can_forward(DType stored, DType arithmetic);

  void append(const Instruction& instruction);
  void keep_outputs(const std::function<bool(const View&)>& is_needed);

  /// Leaves out the inputs that are no longer read.
  Instruction finish();

 private:
  struct Binding {
    View view;
    Value value;
    bool is_reduced = false;
  };

  Value load(const View& view);

  Instruction result_;  ///< Its kernel is made by `finish`, from the next one.
  ir::Reduction kernel_;
  ProgramBuilder builder_;
  SmallVector<Binding> inputs_;
  SmallVector<Binding> outputs_;
};

}  // namespace spool::graph
