#pragma once

#include <optional>
#include <string>
#include <unordered_map>

#include "kernels/cuda/cudnn/operation_graph.h"

namespace spool::cuda {

/// 16-bit attention without a bias or dropout, on cuDNN's fused kernels. cuDNN compiles those for each shape, and each
/// is used only once it has agreed with `attend_in_blocks` on random data.
class CudnnAttention {
 public:
  /// `backend` makes that data.
  CudnnAttention(Backend& backend, Context& context, CudnnLibrary& library, const Settings& settings);

  // These return false, having written no result, for a problem that cuDNN does not take.
  bool run(const ir::Attention& attention, Runner& runner);
  bool run(const ir::AttentionGrad& gradients, Runner& runner);

 private:
  bool suits(const ir::AttentionOperands& operands) const;
  bool run_graph(const Views& arguments, const ir::AttentionSettings& settings, Runner& runner);
  std::optional<EnginePlan> make_plan(const Views& arguments, const ir::AttentionSettings& settings);
  bool is_right(const EnginePlan& plan, const Views& like, const ir::AttentionSettings& settings);

  Backend& backend_;
  Context& context_;
  CudnnLibrary& library_;
  const Settings& settings_;
  std::unordered_map<std::string, std::optional<EnginePlan>> plans_;  ///< Guarded by the library's turn.
};

}  // namespace spool::cuda
