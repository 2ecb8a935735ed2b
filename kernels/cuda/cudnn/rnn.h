#pragma once

#include "kernels/cuda/cudnn/rnn_descriptors.h"
#include "kernels/cuda/samples.h"

namespace spool::cuda {

/// Whole recurrent layers on cuDNN. Where its persistent algorithms are known to be sound, they are timed against
/// the standard one, layer by layer.
class CudnnRnn {
 public:
  /// `backend` makes the copies.
  CudnnRnn(Backend& backend, Context& context, CudnnLibrary& library, const Settings& settings);

  std::optional<WholeLayer> offer(const RnnSizes& sizes);
  void run(const WholeLayer& layer, const LayerCall& call);

 private:
  using Primitive = RnnDescriptors;

  std::shared_ptr<const Primitive> primitive_for(const RnnSizes& sizes, int algorithm);
  std::optional<int> fastest_algorithm(const CacheKey& key, const RnnSizes& sizes);
  std::vector<View> try_out(const Primitive& primitive, std::span<const View> inputs, const View& output_grad,
                            Samples& samples);
  void forward(const Primitive& primitive, const LayerCall& call);
  void backward(const Primitive& primitive, const LayerCall& call);

  Backend& backend_;
  Context& context_;
  CudnnLibrary& library_;
  const Settings& settings_;
  LruCache<std::optional<int>> algorithms_;
  LruCache<Primitive> primitives_;
};

}  // namespace spool::cuda
