#pragma once

#include "kernels/cuda/cudnn/rnn_descriptors.h"
#include "kernels/cuda/samples.h"

namespace spool::cuda {

/// Whole recurrent layers, or stacks of them, on cuDNN. Where its persistent algorithms are known to be sound, they are
/// timed against the standard one.
class CudnnRnn {
 public:
  /// `backend` makes the random data on which an algorithm is checked.
  CudnnRnn(Backend& backend, Context& context, CudnnLibrary& library, const Settings& settings);

  /// The stepwise algorithm, where none of cuDNN's will do.
  ir::RnnAlgorithm choose(const ir::RnnSizes& sizes);
  void run(const ir::RnnLayer& call, Runner& runner);

 private:
  using Primitive = RnnDescriptors;

  std::shared_ptr<const Primitive> primitive_for(const ir::RnnSizes& sizes, int algorithm);
  std::optional<int> fastest_algorithm(const CacheKey& key, const ir::RnnSizes& sizes);
  Views try_out(const Primitive& primitive, const Views& inputs, const View& output_grad, Samples& samples);
  void forward(const Primitive& primitive, const ir::RnnLayer& call, Runner& runner);
  void backward(const Primitive& primitive, const ir::RnnLayer& call, Runner& runner);

  Backend& backend_;
  Context& context_;
  CudnnLibrary& library_;
  const Settings& settings_;
  LruCache<std::optional<int>> algorithms_;
  LruCache<Primitive> primitives_;
};

}  // namespace spool::cuda
