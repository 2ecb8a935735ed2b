#pragma once

#include "src/runtime/runner.h"

namespace spool {

/// Passes kernels on to a runner, and joins those that follow each other into a `Chain` where it can.
class ChainSink final : public KernelSink {
 public:
  explicit ChainSink(Runner& runner) : runner_(runner) {}

  void emit(ir::Kernel&& kernel) override;
  std::byte* allocate(std::size_t bytes) override { return runner_.allocate(bytes); }

  /// Runs what it has held back.
  void flush();

 private:
  /// Runs the first of some kernels with as many others as can join it, and gives their number.
  std::size_t run_first(std::span<ir::Kernel> kernels);

  Runner& runner_;
  SmallVector<ir::Kernel> held_;
};

}  // namespace spool
