#pragma once

#include "kernels/cuda/context.h"

namespace spool::cuda {

/// Memory for trying kernels on random data. The numbers are the same on every back end, and are not drawn from the
/// user's generator.
class Samples {
 public:
  explicit Samples(Backend& backend) : runner_(backend) {}

  Runner& runner() { return runner_; }

  /// Dense, with the axes in this memory order; row-major by default.
  View blank(DType dtype, const Shape& shape, const Axes& order = {});

  /// Uniform from -bound to bound.
  View random(DType dtype, const Shape& shape, double bound = 1, const Axes& order = {});

  /// Whether no element differs by more than rounding explains: a part of the largest expected one that depends on the
  /// dtype, and is largest if the inputs may have been rounded to TF32. This waits for the GPU.
  bool agree(const Context& context, const View& actual, const View& expected, bool is_exact_f32 = false);

 private:
  Runner runner_;
  int64_t seed_ = 0;
};

}  // namespace spool::cuda
