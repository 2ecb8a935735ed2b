#pragma once

#include <memory>

#include "kernels/cuda/cudnn/operation_graph.h"

namespace spool::cuda {

/// Convolutions on cuDNN's graph API. For a large one, the engines that cuDNN suggests are timed.
class CudnnConvolutions {
 public:
  /// `backend` makes the random data on which a timed engine is checked.
  CudnnConvolutions(Backend& backend, Context& context, CudnnLibrary& library, const Settings& settings);

  /// The views are dense, and the bias is left to the caller.
  void convolve(const ir::Convolution& convolution, Runner& runner);

 private:
  using Primitive = EnginePlan;
  using Demands = EngineDemands;

  Primitive make_primitive(const CacheKey& key, const ir::Convolution& convolution, Demands demands);
  void run(const Primitive& primitive, const ir::Convolution& convolution, Runner& runner);
  void try_out(const Primitive& primitive, const ir::Convolution& convolution);
  bool agree(const Primitive& primitive, const Primitive& plain, const ir::Convolution& like, Demands demands);

  Backend& backend_;
  Context& context_;
  CudnnLibrary& library_;
  const Settings& settings_;
  LruCache<Primitive> primitives_;
};

}  // namespace spool::cuda
