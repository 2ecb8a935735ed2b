#pragma once

#include <span>

#include "src/core/op.h"

namespace spool {

/// Takes over the kernels of one thread's ops, to run them later.
class Deferral {
 public:
  /// Makes a deferral, or none, the thread's own while it lives.
  class Scope {
   public:
    explicit Scope(Deferral* deferral);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    Deferral* previous_;
  };

  virtual ~Deferral() = default;
  static Deferral* active();

  /// Runs what the thread has deferred, if anything.
  static void flush_active() {
    if (Deferral* deferral = active()) deferral->flush();
  }

  /// Called in place of the op's kernel.
  virtual void defer(const Call& call, std::span<const Tensor> outputs) = 0;
  virtual void flush() = 0;

  /// Whether it owns a reference to the storage.
  virtual bool holds(const Storage& storage) const = 0;
};

}  // namespace spool
