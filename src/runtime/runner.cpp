#include "src/runtime/runner.h"

#include <algorithm>

#include "src/runtime/pack_cache.h"

namespace spool {

void Runner::run(const Executable& executable, const ir::Kernel& kernel) {
  const std::size_t used_before = used_bytes_;
  const std::size_t blocks_before = blocks_.size();
  executable(kernel, *this);
  used_bytes_ = used_before;
  while (blocks_.size() > blocks_before) blocks_.pop_back();
}

std::byte* Runner::allocate(std::size_t bytes) {
  const std::size_t offset = used_bytes_;
  const std::size_t end = offset + (std::max<std::size_t>(bytes, 1) + kAlignment - 1) / kAlignment * kAlignment;
  std::byte* memory = end <= workspace_.size()
                          ? &workspace_[offset]
                          : blocks_.emplace_back(Block{Buffer(backend_.allocator(), bytes), nullptr}).own.data();
  used_bytes_ = end;
  peak_bytes_ = std::max(peak_bytes_, end);
  return memory;
}

std::byte* Runner::packed(const View& weight, std::uint64_t layout, std::size_t bytes,
                          const std::function<void(Runner&, std::byte*)>& pack) {
  if (weight.packs == nullptr) {
    std::byte* memory = allocate(bytes);
    pack(*this, memory);
    return memory;
  }
  const auto make = [&] {
    Buffer copy(backend_.allocator(), bytes);
    Runner own(backend_);
    pack(own, copy.data());
    return copy;
  };
  return blocks_.emplace_back(Block{{}, weight.packs->get(weight, layout, bytes, std::ref(make))}).cached->data();
}

}  // namespace spool
