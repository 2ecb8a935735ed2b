#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "src/ir/kernel_sink.h"
#include "src/runtime/backend.h"

namespace spool {

/// Runs kernels on a back end, for one thread, and lends them scratch memory. That comes from a workspace as far as it
/// reaches, and then from the device's allocator.
class Runner final : public KernelSink {
 public:
  static constexpr std::size_t kAlignment = 256;

  explicit Runner(Backend& backend, std::span<std::byte> workspace = {}) : backend_(backend), workspace_(workspace) {}

  Backend& backend() const { return backend_; }

  void emit(ir::Kernel&& kernel) override { run(backend_.prepare(kernel, Runs::once), kernel); }

  /// Afterwards takes back the memory that the kernel asked for.
  void run(const Executable& executable, const ir::Kernel& kernel);

  std::byte* allocate(std::size_t bytes) override;

  /// A weight in a layout of the back end's own, which `pack(runner, destination)` writes. It comes from the weight's
  /// cache if there is one, and is otherwise scratch memory.
  std::byte* packed(const View& weight, std::uint64_t layout, std::size_t bytes,
                    const std::function<void(Runner&, std::byte*)>& pack);

  /// The workspace that would have been enough so far.
  std::size_t peak_bytes() const { return peak_bytes_; }

 private:
  struct Block {
    Buffer own;
    std::shared_ptr<const Buffer> cached;
  };

  Backend& backend_;
  std::span<std::byte> workspace_;
  std::size_t used_bytes_ = 0;
  std::size_t peak_bytes_ = 0;
  SmallVector<Block> blocks_;
};

}  // namespace spool
