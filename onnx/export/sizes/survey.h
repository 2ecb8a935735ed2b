#pragma once

#include <functional>

#include "onnx/export/sizes/observations.h"

namespace spool::onnx {

struct Survey {
  std::map<std::string, AxisRange> ranges;  ///< For every dynamic axis.
  /// About how many runs the model can be given.
  int64_t budget;
  /// Whether a run costs the same at any size. If not, few sizes are tried, and only until a run is slow.
  bool skips_kernels;
  /// Whether a size depends on the values of a mask.
  bool guesses_counts;
};

/// Chooses the sizes at which the model is run: every small one, a spread up to 2²⁴, and mixes of the axes. `try_run`
/// adds a run to `runs`, or returns false if the model does not accept those sizes.
void survey_sizes(const Survey& survey, const Observations& runs, const std::function<bool(const Probe&)>& try_run);

}  // namespace spool::onnx
