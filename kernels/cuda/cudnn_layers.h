#pragma once

#include "kernels/cuda/cudnn_layer_descriptors.h"

namespace spool::cuda {

/// Whole recurrent layers on cuDNN. Its standard algorithm is timed against its persistent ones, layer by layer.
class CudnnLayers {
 public:
  /// `backend` makes the copies.
  CudnnLayers(Backend& backend, Context& context, const Settings& settings);

  std::optional<WholeLayer> offer(const LayerSizes& sizes);
  void run(const WholeLayer& layer, const LayerCall& call);

 private:
  using Plan = LayerDescriptors;

  std::shared_ptr<const Plan> plan_for(const LayerSizes& sizes, int algorithm);
  std::optional<int> fastest_algorithm(const PlanKey& key, const LayerSizes& sizes);
  void forward(const Plan& plan, const LayerCall& call);
  void backward(const Plan& plan, const LayerCall& call);

  Backend& backend_;
  Context& context_;
  const Settings& settings_;
  CudnnLibrary library_;
  PlanCache<std::optional<int>> algorithms_;
  PlanCache<Plan> plans_;
};

}  // namespace spool::cuda
