#pragma once

#include <mutex>
#include <optional>

#include "kernels/cuda/context.h"
#include "kernels/cuda/cudnn_descriptor.h"

namespace spool::cuda {

/// Convolutions on cuDNN's graph API. For a large one, the engines that cuDNN suggests are timed at its first use.
class Cudnn {
 public:
  explicit Cudnn(Context& context);

  /// The views are dense, and the bias is left to the caller.
  void convolve(const Convolution& convolution, bool tf32);

 private:
  struct Plan {
    Descriptor configuration;
    Descriptor execution;
    std::size_t workspace_bytes;
  };

  Plan make_plan(const Convolution& convolution, bool tf32);
  std::optional<Plan> try_plan(Descriptor configuration) const;
  cudnnStatus_t run(const Plan& plan, const Convolution& convolution);
  float milliseconds(const Plan& plan, const Convolution& convolution);

  Context& context_;
  std::mutex mutex_;  ///< A cuDNN handle serves one thread at a time.
  Handle<cudnnHandle_t, cudnnDestroy> handle_;
  PlanCache<Plan> plans_;
};

}  // namespace spool::cuda
