#include "src/ir/staging.h"
#include "src/runtime/devices.h"

namespace spool {

void transfer(Device from, const View& source, Device to, const View& destination) {
  Backend& origin = backend_of(from);
  const Staged dense =
      Staged::input(origin, source, destination.dtype, memory_order(destination.shape, destination.strides));
  const std::size_t bytes = destination.dense_bytes();
  if (from.kind() == Device::Kind::cpu) return backend_of(to).upload(dense.view().data, destination.data, bytes);
  if (to.kind() == Device::Kind::cpu) return origin.download(dense.view().data, destination.data, bytes);
  const Buffer on_host(cpu_backend().allocator(), bytes);
  origin.download(dense.view().data, on_host.data(), bytes);
  backend_of(to).upload(on_host.data(), destination.data, bytes);
}

}  // namespace spool
