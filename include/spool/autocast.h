#pragma once

#include "spool/dtype.h"

#pragma GCC visibility push(default)
namespace spool {

/// Mixed precision on this thread while it lives. Matmuls, convolutions and recurrent layers convert their
/// operands to a 16-bit dtype and give that; attention computes in f32, and gives that dtype too; softmax, variance and
/// the losses give f32. Parameters, their gradients and running statistics stay f32, and f64 is left alone. With f16,
/// train through an `optim::LossScaler`.
class Autocast {
 public:
  /// Takes bf16 or f16; f32 switches mixed precision off.
  [[nodiscard]] explicit Autocast(DType dtype);
  ~Autocast();
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;

 private:
  DType previous_;
};

}  // namespace spool
#pragma GCC visibility pop
