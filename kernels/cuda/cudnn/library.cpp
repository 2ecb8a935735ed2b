#include "kernels/cuda/cudnn/library.h"

#include <array>
#include <exception>

namespace spool::cuda {

void check(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 512> reason{};
  cudnnGetLastErrorString(reason.data(), reason.size());
  fail("cuDNN", "{}{}{}", cudnnGetErrorString(status), reason[0] != '\0' ? ": " : "", reason.data());
}

CudnnLibrary::CudnnLibrary(Context& context) : context_(context) { add_handle(); }

void CudnnLibrary::add_handle() {
  handles_.emplace_back([](cudnnHandle_t* handle) { check(cudnnCreate(handle)); });
}

void CudnnLibrary::prepare_for_capture() {
  const Turn turn(*this);
  while (handles_.size() <= CapturedTask::kStreams) add_handle();
}

int CudnnLibrary::fastest(const CacheKey& job, const Trials& trials) const {
  if (Context::is_capturing()) fail("cuDNN", "kernels cannot be tried while a graph is captured");
  std::exception_ptr failure;
  const auto works = [&](int candidate) {
    try {
      trials.run(candidate);
      return true;
    } catch (const OutOfMemory&) {
      failure = std::current_exception();
    } catch (const Error&) {
      if (!failure) failure = std::current_exception();
    }
    return false;
  };
  const auto milliseconds = [&](int candidate) {
    return context_.milliseconds([&] {
      for (int repeat = 0; repeat < 3; ++repeat) trials.run(candidate);
    });
  };
  const std::string key = fmt::format("{} cuDNN {} {}", context_.properties().name, cudnnGetVersion(), job.bytes());
  if (const auto best = choose_fastest(key, {trials.count, trials.most_timed, works, milliseconds, trials.agrees}))
    return *best;
  if (failure) std::rethrow_exception(failure);
  fail("cuDNN", "it suggests no engine that keeps the precision on this GPU");
}

}  // namespace spool::cuda
