#pragma once

#include <span>
#include <vector>

#include "src/ir/loop_nest.h"
#include "src/runtime/runner.h"

// The steps of a recurrent layer on any back end: each is one matmul and one pointwise program.

namespace spool {

/// Steps that are all alike: `product = left[step] · right`, then a program on [batch, hidden] that reads the product.
/// The strides along the steps may be negative.
struct StepLoop {
  int64_t steps;
  View left;     ///< [steps, batch, depth]. The program writes the next step's. If it is absent, the product is given.
  View right;    ///< [depth, blocks * hidden].
  View product;  ///< [batch, blocks * hidden], dense. A hidden unit's program reads only that unit's columns.
  const Program& program;
  Views operands;  ///< They broadcast to [steps, batch, hidden].

  int64_t batch() const { return product.shape[0]; }
  int64_t hidden() const { return operands.back().shape.back(); }

  /// One loop for each of the three axes, whatever their sizes.
  LoopNest loops() const;
};

// The loops that do a kernel's work, one after the other. They have the same `right` and `product`. What has to be set
// up before them is done at once.
std::vector<StepLoop> step_loops(const ir::RnnSteps& steps, Runner& runner);
std::vector<StepLoop> step_loops(const ir::RnnStepsGrad& gradients, Runner& runner);

/// Whether there are enough steps to make up for packing the weight.
bool is_worth_packing(std::span<const StepLoop> loops);

/// Runs a loop of several steps as one kernel, or returns false.
using LoopKernel = std::function<bool(const StepLoop&)>;

/// Runs the loops that `at_once` leaves as two kernels for each step.
void run_stepwise(std::span<const StepLoop> loops, Runner& runner, const LoopKernel& at_once = nullptr);

}  // namespace spool
