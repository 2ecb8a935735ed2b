#pragma once

#include <span>

#include "onnx/export/sizes/observations.h"

namespace spool::onnx {

/// One graph for all the runs, in which numbers that differ between them are computed from sizes, and each output's
/// axes are named if they vary. The first run's inputs must have their axis names. `factors` are reals by which ops
/// have multiplied sizes.
Graph merge_runs(const Observations& runs, std::span<const double> factors);

}  // namespace spool::onnx
