#include "kernels/cpu/cpu_backend.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>

#include "kernels/common/fault.h"
#include "kernels/cpu/gemm/blas.h"
#include "kernels/cpu/onednn/onednn.h"
#include "src/base/error.h"

namespace spool {
namespace cpu {
namespace {

// Large blocks go on huge pages, which spares convolutions and products most of their TLB misses.
void* allocate_from_system(std::size_t bytes) {
  constexpr std::size_t kHugePage = std::size_t{2} << 20;
  void* block = nullptr;
  if (posix_memalign(&block, bytes >= kHugePage ? kHugePage : 64, bytes) != 0) return nullptr;
  if (bytes >= kHugePage) madvise(block, bytes, MADV_HUGEPAGE);
  return block;
}

}  // namespace

CpuBackend::CpuBackend(int index)
    : index_(index), allocator_({to_string(Device::cpu(index)), allocate_from_system, std::free}) {}

std::string CpuBackend::description() const {
  std::string tuned = "no oneDNN (the conda-forge build has it, and is faster)";
  if constexpr (onednn::kIsBuilt) tuned = onednn::description();
  return fmt::format("{} threads, {}, {}", get_num_threads(), blas::description(), tuned);
}

void CpuBackend::upload(const void* host, void* device, std::size_t bytes) { std::memcpy(device, host, bytes); }
void CpuBackend::download(const void* device, void* host, std::size_t bytes) { std::memcpy(host, device, bytes); }

// Each lane runs as far ahead as its waits allow, so that a wait that is missing shows in the tests.
std::function<void()> CpuBackend::capture(std::vector<ReplayTask> tasks) {
  std::vector<std::function<void()>> order;
  std::vector<bool> done(tasks.size());
  for (int lane = ReplayTask::kLanes - 1; order.size() < tasks.size();
       lane = (lane + ReplayTask::kLanes - 1) % ReplayTask::kLanes) {
    for (std::size_t index = 0; index < tasks.size(); ++index) {
      if (done[index] || tasks[index].lane != lane) continue;
      if (!std::ranges::all_of(tasks[index].waits_for, [&](int earlier) { return done[earlier]; })) break;
      order.push_back(std::move(tasks[index].run));
      done[index] = true;
    }
  }
  return [order = std::move(order)] {
    for (const auto& run : order) run();
  };
}

}  // namespace cpu

void report_fault(Fault fault, long long value, long long limit) { throw_fault(fault, value, limit); }

Backend& cpu_backend(int index) {
  // Never destroyed: tensors with static lifetime may outlive them.
  static const auto backends = [] {
    std::array<Backend*, kLogicalCpus> all{};
    for (int each = 0; each < kLogicalCpus; ++each) all[each] = new cpu::CpuBackend(each);
    return all;
  }();
  return *backends[index];
}

}  // namespace spool
