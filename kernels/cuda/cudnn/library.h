#pragma once

#include <cudnn_graph.h>

#include <mutex>
#include <string>
#include <vector>

#include "kernels/cuda/codegen/tuning.h"
#include "kernels/cuda/context.h"

namespace spool::cuda {

void check(cudnnStatus_t status);

inline cudnnDataType_t cudnn_type(DType dtype) {
  if (dtype == DType::f64) return CUDNN_DATA_DOUBLE;
  if (dtype == DType::f32) return CUDNN_DATA_FLOAT;
  return dtype == DType::bf16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_HALF;
}

/// Ways to do one job on cuDNN, numbered from the most promising.
struct Trials {
  int count;
  int most_timed;
  std::function<void(int)> run;          ///< Queues one. Throws if it is not supported, or does not fit.
  std::function<bool(int, int)> agrees;  ///< See Candidates.
};

/// cuDNN's handles, which serve one thread at a time. Each stream has its own, since a handle's internal streams and
/// memory cannot serve work that runs side by side.
class CudnnLibrary {
 public:
  /// While it lives, the handles are this thread's, and `handle()` queues its work on the context's stream.
  class Turn {
   public:
    explicit Turn(CudnnLibrary& library) : device_(library.context_.device()), lock_(library.mutex_) {
      check(cudnnSetStream(library.handle(), library.context_.stream()));
    }

   private:
    OnDevice device_;
    std::scoped_lock<std::mutex> lock_;
  };

  explicit CudnnLibrary(Context& context);

  cudnnHandle_t handle() const { return handles_.at(Context::captured_stream().value_or(-1) + 1).get(); }

  /// Makes the streams' handles, which cannot be done during a capture.
  void prepare_for_capture();

  /// The fastest way that gives the right result. If none works, throws the error of the first, and rather that of one
  /// which only lacked memory.
  int fastest(const CacheKey& job, const Trials& trials) const;

 private:
  void add_handle();

  Context& context_;
  std::mutex mutex_;
  std::vector<Handle<cudnnHandle_t, cudnnDestroy>> handles_;  ///< The main stream's, then the streams'.
};

}  // namespace spool::cuda
