#pragma once

#include <cudnn_graph.h>

#include <mutex>
#include <string>

#include "kernels/cuda/codegen/tuning.h"
#include "kernels/cuda/context.h"

namespace spool::cuda {

inline void check(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS) fail("cuDNN", "{}", cudnnGetErrorString(status));
}

inline cudnnDataType_t cudnn_type(DType dtype) {
  if (dtype == DType::f64) return CUDNN_DATA_DOUBLE;
  if (dtype == DType::f32) return CUDNN_DATA_FLOAT;
  return dtype == DType::bf16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_HALF;
}

/// A handle of cuDNN, which serves one thread at a time.
class CudnnLibrary {
 public:
  /// While it lives, the handle is this thread's, and queues its work on the context's stream.
  class Turn {
   public:
    explicit Turn(CudnnLibrary& library) : device_(library.context_.device()), lock_(library.mutex_) {
      check(cudnnSetStream(library.handle(), library.context_.stream()));
    }

   private:
    OnDevice device_;
    std::scoped_lock<std::mutex> lock_;
  };

  explicit CudnnLibrary(Context& context)
      : context_(context), handle_([](cudnnHandle_t* handle) { check(cudnnCreate(handle)); }) {}

  cudnnHandle_t handle() const { return handle_.get(); }

  /// The fastest of `count` ways to do a job. `run` queues one, and throws if it is not supported or does not fit.
  std::optional<int> fastest(const PlanKey& job, int count, int most_timed, const std::function<void(int)>& run) const {
    if (Context::is_capturing()) fail("cuDNN", "kernels cannot be tried while a graph is captured");
    const auto works = [&](int candidate) {
      try {
        run(candidate);
        return true;
      } catch (const Error&) {
        return false;
      }
    };
    const auto milliseconds = [&](int candidate) {
      return context_.milliseconds([&] {
        for (int repeat = 0; repeat < 3; ++repeat) run(candidate);
      });
    };
    return choose_fastest(fmt::format("{} cuDNN {} {}", context_.properties().name, cudnnGetVersion(), job.bytes()),
                          {count, most_timed, works, milliseconds});
  }

 private:
  Context& context_;
  std::mutex mutex_;
  Handle<cudnnHandle_t, cudnnDestroy> handle_;
};

}  // namespace spool::cuda
