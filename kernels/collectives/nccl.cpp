#include <nccl.h>

#include <array>

#include "kernels/cuda/handle.h"
#include "src/runtime/collectives.h"

namespace spool::cuda {
namespace {

void check_nccl(ncclResult_t status) {
  if (status != ncclSuccess) fail("NCCL", "{}: {}", ncclGetErrorString(status), ncclGetLastError(nullptr));
}

ncclDataType_t type_for(DType dtype) {
  if (dtype == DType::i16) fail("NCCL", "it cannot reduce i16");
  constexpr std::array kTypes{ncclUint8, ncclUint8,   ncclInt8,     ncclInt8,    ncclInt32,
                              ncclInt64, ncclFloat16, ncclBfloat16, ncclFloat32, ncclFloat64};
  return kTypes.at(static_cast<int>(dtype));
}

/// All collectives go to a stream of their own, which events tie to the back end's.
class Nccl final : public Collectives {
 public:
  Nccl(Job& job, int device, cudaStream_t kernels)
      : device_(device), kernels_(kernels), communicator_([&](ncclComm_t* communicator) {
          ncclUniqueId id{};
          if (job.rank == 0) check_nccl(ncclGetUniqueId(&id));
          job.broadcast(View::dense(&id, DType::u8, {sizeof(id)}), 0);
          check_nccl(ncclCommInitRank(communicator, job.size, id, job.rank));
        }) {}

  void all_reduce(const View& values, Reducer reducer) override {
    start_reduction(values, std::array{ncclSum, ncclMax, ncclMin, ncclProd}.at(static_cast<int>(reducer)));
    finish_sums();
  }

  void broadcast(const View& values, int root) override {
    start([&] {
      return ncclBroadcast(values.data, values.data, values.dense_bytes(), ncclUint8, root, communicator_.get(),
                           own_.get());
    });
    finish_sums();
  }

  void all_gather(const View& own, const View& all) override {
    start([&] {
      return ncclAllGather(own.data, all.data, own.dense_bytes(), ncclUint8, communicator_.get(), own_.get());
    });
    finish_sums();
  }

  void start_sum(const View& values) override { start_reduction(values, ncclSum); }
  void advance_sums() override {}

  void finish_sums() override {
    const OnDevice current(device_);
    order(own_.get(), kernels_);
  }

 private:
  /// A wait refers to the event as it was last recorded, so one event serves them all.
  void order(cudaStream_t earlier, cudaStream_t later) {
    check(cudaEventRecord(event_.get(), earlier));
    check(cudaStreamWaitEvent(later, event_.get()));
  }

  template <class Call>
  void start(Call call) {
    const OnDevice current(device_);
    order(kernels_, own_.get());
    check_nccl(call());
  }

  void start_reduction(const View& values, ncclRedOp_t operation) {
    start([&] {
      return ncclAllReduce(values.data, values.data, values.shape.numel(), type_for(values.dtype), operation,
                           communicator_.get(), own_.get());
    });
  }

  int device_;
  cudaStream_t kernels_;
  Stream own_ = make_stream();
  Event event_ = make_event();
  Handle<ncclComm_t, ncclCommDestroy> communicator_;
};

}  // namespace
}  // namespace spool::cuda

extern "C" [[gnu::visibility("default")]] spool::Collectives* spool_make_gpu_collectives_v1(spool::Job& job, int device,
                                                                                            void* stream) {
  const spool::cuda::OnDevice current(device);
  return new spool::cuda::Nccl(job, device, static_cast<cudaStream_t>(stream));
}
