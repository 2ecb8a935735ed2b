#pragma once

#include "kernels/cuda/cudnn/rnn_descriptors.h"
#include "kernels/cuda/samples.h"

namespace spool::cuda {

/// Whole recurrent layers on cuDNN. Where its persistent algorithms are known to be sound, they are timed against
/// the standard one, layer by layer.
class CudnnLayers {
 public:
  /// `backend` makes the copies.
  CudnnLayers(Backend& backend, Context& context, CudnnLibrary& library, const Settings& settings);

  std::optional<WholeLayer> offer(const LayerSizes& sizes);
  void run(const WholeLayer& layer, const LayerCall& call);

 private:
  using Plan = LayerDescriptors;

  std::shared_ptr<const Plan> plan_for(const LayerSizes& sizes, int algorithm);
  std::optional<int> fastest_algorithm(const PlanKey& key, const LayerSizes& sizes);
  std::vector<View> try_out(const Plan& plan, std::span<const View> inputs, const View& output_grad, Samples& samples);
  void forward(const Plan& plan, const LayerCall& call);
  void backward(const Plan& plan, const LayerCall& call);

  Backend& backend_;
  Context& context_;
  CudnnLibrary& library_;
  const Settings& settings_;
  PlanCache<std::optional<int>> algorithms_;
  PlanCache<Plan> plans_;
};

}  // namespace spool::cuda
