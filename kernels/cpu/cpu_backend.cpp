#include "kernels/cpu/cpu_backend.h"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "kernels/common/fault.h"
#include "kernels/cpu/blas.h"
#include "kernels/cpu/onednn.h"
#include "src/core/error.h"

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

CpuBackend::CpuBackend() : allocator_({"cpu", allocate_from_system, std::free}) {}

std::string CpuBackend::description() const {
  std::string tuned = "no oneDNN (the conda-forge build has it, and is faster)";
  if constexpr (onednn::kIsBuilt) tuned = onednn::description();
  return fmt::format("{} threads, {}, {}", get_num_threads(), blas::description(), tuned);
}

void CpuBackend::upload(const void* host, void* device, std::size_t bytes) { std::memcpy(device, host, bytes); }
void CpuBackend::download(const void* device, void* host, std::size_t bytes) { std::memcpy(host, device, bytes); }

}  // namespace cpu

void report_fault(Fault fault, long long value, long long limit) { throw_fault(fault, value, limit); }

Backend& cpu_backend() {
  // Never destroyed: tensors with static lifetime may outlive it.
  static auto* const backend = new cpu::CpuBackend();
  return *backend;
}

}  // namespace spool
