#include <nccl.h>
#include <unistd.h>

#include <cstring>

#include "src/ir/convert.h"
#include "tests/simulator/libraries/nccl_group.h"
#include "tests/simulator/machine/memory.h"
#include "tests/simulator/machine/stream.h"

struct ncclComm {  // NOLINT(readability-identifier-naming)
  spool::simulator::Group group;
  int device;
};

namespace spool::simulator {
namespace {

using Pieces = std::span<const std::span<const std::byte>>;

/// Calls `body(Stored())`.
template <class Body>
void with_type(ncclDataType_t type, Body body) {
  if (type == ncclInt8) return body(std::int8_t{});
  if (type == ncclUint8) return body(std::uint8_t{});
  if (type == ncclInt32) return body(std::int32_t{});
  if (type == ncclInt64) return body(std::int64_t{});
  if (type == ncclFloat16) return body(Float16{});
  if (type == ncclBfloat16) return body(BFloat16{});
  if (type == ncclFloat32) return body(float{});
  if (type == ncclFloat64) return body(double{});
  stop("NCCL's type {} is not simulated", static_cast<int>(type));
}

std::size_t bytes_of(ncclDataType_t type, std::size_t count) {
  with_type(type, [&](auto element) { count *= sizeof(element); });
  return count;
}

// As on a GPU, each partial result is rounded to the stored type, and the maximum and the minimum drop NaN.
template <class Stored>
Stored fold(ncclRedOp_t operation, Stored first, Stored second) {
  using T = std::conditional_t<std::is_arithmetic_v<Stored>, Stored, float>;
  const auto a = convert<T>(first);
  const auto b = convert<T>(second);
  if (operation == ncclSum || operation == ncclProd) return convert<Stored>(operation == ncclSum ? a + b : a * b);
  if (operation != ncclMax && operation != ncclMin) stop("NCCL's average is not simulated");
  return a != a || (operation == ncclMax ? a < b : b < a) ? second : first;
}

template <class Stored>
void reduce(ncclRedOp_t operation, Pieces pieces, Stored* totals) {
  for (std::size_t index = 0; index < pieces[0].size() / sizeof(Stored); ++index) {
    const auto of = [&](std::size_t rank) { return reinterpret_cast<const Stored*>(pieces[rank].data())[index]; };
    totals[index] = of(0);
    for (std::size_t rank = 1; rank < pieces.size(); ++rank) totals[index] = fold(operation, totals[index], of(rank));
  }
}

struct Collective {
  std::string description;
  const void* own;
  std::size_t bytes;
  void* result;
  std::size_t result_bytes;
  std::function<void(std::byte* result, Pieces pieces)> take;  ///< `result` is at the pieces' offset.
};

void start(const Collective& collective, ncclComm_t communicator, cudaStream_t handle) {
  Stream& stream = stream_of(handle);
  if (stream.capture) stop("NCCL in a graph is not simulated");
  require(stream.device == communicator->device, ncclInvalidArgument);
  ++machine().counts.launches;
  ++machine().counts.single_launches;
  communicator->group.announce(enqueue(
      stream, {[collective, communicator] {
        const auto& [description, own, bytes, result, result_bytes, take] = collective;
        communicator->group.begin(fmt::format("{} of {} bytes", description, bytes));
        if (bytes == 0 || machine().options.only_counts) return;
        std::byte* out = bytes_at(result, result_bytes, communicator->device);
        communicator->group.exchange({bytes_at(own, bytes, communicator->device), bytes},
                                     [&](std::size_t offset, Pieces pieces) { collective.take(out + offset, pieces); });
      }}));
}

template <class Body>
ncclResult_t enter_nccl(std::string_view name, Body body) {
  return enter(name, ncclUnhandledCudaError, body);
}

}  // namespace

SPOOL_ENTRY ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  return enter_nccl(__func__, [&] {
    static int count = 0;
    *id = {};
    fmt::format_to(id->internal, "/spool-simulator-{}-{}", getpid(), count++);
  });
}

SPOOL_ENTRY ncclResult_t ncclCommInitRank(ncclComm_t* communicator, int size, ncclUniqueId id, int rank) {
  return enter_nccl(__func__, [&] {
    require(rank >= 0 && rank < size, ncclInvalidArgument);
    std::unique_ptr<ncclComm> made(new ncclComm{{id.internal, rank, size}, current_device()});
    std::set<std::byte> devices;
    const auto own = static_cast<std::byte>(made->device);
    made->group.exchange({&own, 1}, [&](std::size_t /*offset*/, Pieces pieces) {
      for (const std::span<const std::byte> piece : pieces) devices.insert(piece[0]);
    });
    require(std::ssize(devices) == size, ncclInvalidUsage);  // Two ranks cannot share a GPU.
    *communicator = made.release();
  });
}

SPOOL_ENTRY ncclResult_t ncclCommDestroy(ncclComm_t communicator) {
  return enter_nccl(__func__, [&] {
    drain(communicator->device);
    delete communicator;
  });
}

SPOOL_ENTRY ncclResult_t ncclAllReduce(const void* own, void* result, std::size_t count, ncclDataType_t type,
                                       ncclRedOp_t operation, ncclComm_t communicator, cudaStream_t stream) {
  return enter_nccl(__func__, [&] {
    const auto take = [=](std::byte* totals, Pieces pieces) {
      with_type(type, [&]<class Stored>(Stored) { reduce(operation, pieces, reinterpret_cast<Stored*>(totals)); });
    };
    const std::size_t bytes = bytes_of(type, count);
    start({fmt::format("reduction {} in type {}", int{operation}, int{type}), own, bytes, result, bytes, take},
          communicator, stream);
  });
}

SPOOL_ENTRY ncclResult_t ncclBroadcast(const void* own, void* result, std::size_t count, ncclDataType_t type, int root,
                                       ncclComm_t communicator, cudaStream_t stream) {
  return enter_nccl(__func__, [&] {
    require(root >= 0 && root < communicator->group.size(), ncclInvalidArgument);
    const auto take = [=](std::byte* copy, Pieces pieces) { std::ranges::copy(pieces[root], copy); };
    const std::size_t bytes = bytes_of(type, count);
    start({fmt::format("broadcast from {}", root), own, bytes, result, bytes, take}, communicator, stream);
  });
}

SPOOL_ENTRY ncclResult_t ncclAllGather(const void* own, void* result, std::size_t count, ncclDataType_t type,
                                       ncclComm_t communicator, cudaStream_t stream) {
  return enter_nccl(__func__, [&] {
    const std::size_t bytes = bytes_of(type, count);
    const auto take = [=](std::byte* all, Pieces pieces) {
      for (std::size_t rank = 0; rank < pieces.size(); ++rank) std::ranges::copy(pieces[rank], all + rank * bytes);
    };
    start({"gather", own, bytes, result, bytes * communicator->group.size(), take}, communicator, stream);
  });
}

}  // namespace spool::simulator
