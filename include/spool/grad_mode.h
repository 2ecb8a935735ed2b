#pragma once

#include "spool/tensor.h"

#pragma GCC visibility push(default)
namespace spool {

/// A new tensor with a copy of `initial`'s values, for which `backward` computes gradients. It must be floating-point.
Tensor parameter(const Tensor& initial);

/// A view of `x` without its history: no gradient flows through it.
Tensor detach(const Tensor& x);

/// Whether ops on this thread are being recorded for backward.
bool is_grad_enabled();

/// Switches recording on or off on this thread while it lives.
class GradMode {
 public:
  [[nodiscard]] explicit GradMode(bool enabled);
  ~GradMode();
  GradMode(const GradMode&) = delete;
  GradMode& operator=(const GradMode&) = delete;

 private:
  bool previous_;
};

/// While it lives, nothing on this thread is kept for backward.
class NoGrad : GradMode {
 public:
  [[nodiscard]] NoGrad() : GradMode(false) {}
};

}  // namespace spool
#pragma GCC visibility pop
