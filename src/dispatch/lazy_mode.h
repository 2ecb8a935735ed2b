#pragma once

#include <functional>
#include <span>

#include "src/dispatch/mode.h"

namespace spool {

/// Takes over the kernels of one thread's ops, to run them later or never.
class LazyMode : public ModeAt<LazyMode, Level::lazy> {
 public:
  void dispatch(const Call& call, Tensors& outputs) final {
    if (call.op.kernel == nullptr) return;
    if (has_elements(outputs) && !defer(call, outputs)) return redispatch(call, outputs);
    count_writes(call, outputs);
  }

  /// Runs what the thread has deferred, if anything.
  static void flush_active() {
    if (LazyMode* lazy = active()) lazy->flush();
  }

  /// Called in place of the op's kernel. If it returns false, the kernel is to run now after all.
  virtual bool defer(const Call& call, std::span<const Tensor> outputs) = 0;
  virtual void flush() = 0;

  /// For state on the host that must follow the kernels. If deferred work fails, `repair` is called, and is told
  /// whether the failure came after this point.
  virtual void on_failure(std::function<void(bool was_reached)> /*repair*/) {}  // NOLINT(performance-*)

  /// Whether the tensor's memory holds its values now.
  virtual bool is_settled(const Tensor& /*tensor*/) const { return false; }

  /// False if the kernels will never run. State on the host must then stay as it is.
  virtual bool runs_kernels() const { return true; }

  /// Whether an op that is deferred now will run on the device of its tensors.
  virtual bool keeps_devices() const { return false; }

  /// Whether it owns a reference to the storage.
  virtual bool holds(const Storage& storage) const = 0;
};

/// Whether only shapes are wanted of this thread's ops, so that work on the host would be in vain.
inline bool skips_kernels() { return LazyMode::active() != nullptr && !LazyMode::active()->runs_kernels(); }

/// Whether an op is sure to become kernels on the device of its tensors, so that it may go by that device's traits.
inline bool runs_where_it_is() {
  const LazyMode* lazy = LazyMode::active();
  return dispatch_context().mode(Level::exporting) == nullptr && (lazy == nullptr || lazy->keeps_devices());
}

/// Marks a tensor that no kernel will fill, so that reading it throws.
inline Tensor without_values(Tensor tensor) {
  static constexpr char kNobody = 0;
  tensor.impl().storage->awaited_from = &kNobody;
  return tensor;
}

}  // namespace spool
