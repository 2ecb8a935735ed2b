#pragma once

#include "src/ir/rows_builder.h"
#include "src/runtime/runner.h"

namespace spool {

/// Passes kernels on to a runner, and joins those that follow each other into `Rows` where it can.
class RowsSink final : public KernelSink {
 public:
  explicit RowsSink(Runner& runner) : runner_(runner) {}

  void emit(ir::Kernel&& kernel) override {
    if (builder_.add(kernel)) return;
    flush();
    if (!builder_.add(kernel)) runner_.emit(std::move(kernel));
  }

  std::byte* allocate(std::size_t bytes) override { return runner_.allocate(bytes); }

  /// Runs what it has held back.
  void flush() {
    if (builder_.size() == 0) return;
    ir::Rows rows = std::exchange(builder_, {}).finish();
    rows.stages.size() == 1 ? runner_.emit(std::move(rows.stages[0])) : runner_.emit(std::move(rows));
  }

 private:
  Runner& runner_;
  ir::RowsBuilder builder_;
};

}  // namespace spool
