#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "kernels/common/fault.h"
#include "kernels/common/part_by_part.h"
#include "kernels/cpu/gemm/blas.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/onednn/onednn.h"
#include "src/base/error.h"
#include "src/runtime/transfers.h"

namespace spool {
namespace cpu {
namespace {

// Segments go on huge pages, which spares convolutions and matmuls most of their TLB misses.
void* allocate_from_system(std::size_t bytes) {
  if (bytes < Segments::kPage) return std::aligned_alloc(64, bytes);
  std::size_t room = bytes + Segments::kPage;
  void* const mapping = mmap(nullptr, room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  void* segment = mapping;
  std::align(Segments::kPage, bytes, segment, room);
  if (segment != mapping) munmap(mapping, bytes + Segments::kPage - room);
  munmap(static_cast<std::byte*>(segment) + bytes, room - bytes);
  madvise(segment, bytes, MADV_HUGEPAGE);
  return segment;
}

void free_to_system(void* block, std::size_t bytes) {
  bytes < Segments::kPage ? std::free(block) : void(munmap(block, bytes));
}

/// Graphs gain nothing here, but the further logical CPUs stand in for GPUs in how their plans are made and run.
Traits traits_of(int index) {
  const bool acts_as_gpu = index > 0;
  return {.is_host = true,
          .captures_graphs = acts_as_gpu,
          .has_costly_launches = acts_as_gpu,
          .scatters_cheaply = !acts_as_gpu,
          .packs_weights = !acts_as_gpu,
          .runs_rows = !acts_as_gpu,
          .has_attention = true,
          .runs_chains = acts_as_gpu,
          .has_spare_arithmetic = acts_as_gpu,
          .multiplies_integers = true,
          .clamps_convolutions = !acts_as_gpu};
}

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(int index)
      : Backend(traits_of(index)),
        allocator_({to_string(Device::cpu(index)), allocate_from_system, free_to_system, true}) {}

  Executable prepare(const ir::Kernel& kernel, Runs runs) override {
    return kernel.visit([runs]<class Kind>(const Kind& like) {
      if constexpr (requires(const Kind& each, Runner& runner) { run(each, runner); }) {
        return executable<Kind>([](const Kind& each, Runner& runner) { run(each, runner); });
      } else {
        return cpu::prepare(like, runs);
      }
    });
  }

  std::function<void()> capture(std::vector<CapturedTask> tasks) override;

  std::string description() const override {
    std::string tuned = "no oneDNN (the conda-forge build has it, for fast bf16)";
    if constexpr (onednn::kIsBuilt) tuned = onednn::description();
    return fmt::format("{} threads, {}, {}", get_num_threads(), blas::description(), tuned);
  }

  Allocator& allocator() override { return allocator_; }
  void upload(const void* host, void* device, std::size_t bytes) override { std::memcpy(device, host, bytes); }
  void download(const void* device, void* host, std::size_t bytes) override { std::memcpy(host, device, bytes); }
  void synchronize() override {}

 private:
  Allocator allocator_;
};

// Each stream runs as far ahead as its waits allow, so that a wait that is missing shows in the tests.
std::function<void()> CpuBackend::capture(std::vector<CapturedTask> tasks) {
  std::vector<std::function<void()>> order;
  std::vector<bool> done(tasks.size());
  for (int stream = CapturedTask::kStreams - 1; order.size() < tasks.size();
       stream = (stream + CapturedTask::kStreams - 1) % CapturedTask::kStreams) {
    for (std::size_t index = 0; index < tasks.size(); ++index) {
      if (done[index] || tasks[index].stream != stream) continue;
      if (!std::ranges::all_of(tasks[index].waits_for, [&](int earlier) { return done[earlier]; })) break;
      order.push_back(std::move(tasks[index].run));
      done[index] = true;
    }
  }
  return [order = std::move(order)] {
    for (const auto& run : order) run();
  };
}

}  // namespace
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
