#include "src/runtime/transfers.h"

#include "src/ir/staging.h"

namespace spool {

void run(const ir::Transfer& transfer, Runner& runner) {
  const auto& [from, source, destination] = transfer;
  Backend& to = runner.backend();
  Runner at_source(*from);
  const View dense =
      staged_input(at_source, source, destination.dtype, memory_order(destination.shape, destination.strides));
  const std::size_t bytes = destination.dense_bytes();
  if (from->traits.is_host) return to.upload(dense.data, destination.data, bytes);
  if (to.traits.is_host) return from->download(dense.data, destination.data, bytes);
  std::vector<std::byte> on_host(bytes);
  from->download(dense.data, on_host.data(), bytes);
  to.upload(on_host.data(), destination.data, bytes);
}

void run(const ir::DynamicSlice& slice, Runner& runner) {
  const auto& [stores, whole, offset, part] = slice;
  const View within{whole.data + offset.literal->as<int64_t>(), part.dtype, part.shape, part.strides};
  stores ? runner.copy(part, within) : runner.copy(within, part);
}

}  // namespace spool
