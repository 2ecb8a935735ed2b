#include "src/dispatch/host_access.h"

#include "src/dispatch/export_mode.h"
#include "src/ir/staging.h"
#include "src/runtime/runner.h"

namespace spool {

View settled_view(const Tensor& tensor) {
  if (ExportMode* exporter = ExportMode::active()) exporter->before_read(tensor);
  LazyMode::flush_active();
  backend_of(tensor.device()).synchronize();
  return view_of(tensor);
}

bool shares_storage(const Tensor& tensor) {
  const std::shared_ptr<Storage>& storage = tensor.impl().storage;
  if (storage->is_shared_outside) return true;
  if (storage.use_count() != 2) return storage.use_count() > 2;
  return LazyMode::active() == nullptr || !LazyMode::active()->holds(*storage);
}

bool is_exclusive(const Tensor& tensor) {
  return tensor.handle().use_count() == 1 && !shares_storage(tensor) &&
         !repeats_elements(tensor.shape(), tensor.strides());
}

void Tensor::read(void* destination, DType dtype, int64_t count) const {
  if (numel() != count) fail("item", "the tensor must have one element, but its shape is {}", shape());
  if (ExportMode* exporter = ExportMode::active()) exporter->before_read(*this);
  LazyMode::flush_active();
  if (count == 0) return;
  Runner runner(backend_of(device()));
  const View dense = staged_input(runner, view_of(*this), dtype, all_axes(dim()));
  runner.backend().download(dense.data, destination, dense.dense_bytes());
}

void* Tensor::address(DType dtype, bool writes) const {
  if (dtype != this->dtype()) fail("data", "the tensor holds {}, not {}", this->dtype(), dtype);
  void* address = settled_view(*this).data;
  Storage& storage = *impl().storage;
  if (writes) storage.count_write();
  if (writes) storage.has_raw_writer = true;
  std::atomic_ref(storage.has_raw_reader) = true;  // Threads may share a tensor that they only read.
  return address;
}

void synchronize(Device device) {
  LazyMode::flush_active();
  backend_of(device).synchronize();
}

Tf32Mode tf32_mode() { return process_settings().tf32; }

void set_tf32_mode(Tf32Mode mode) {
  LazyMode::flush_active();
  process_settings().tf32 = mode;
}

bool allow_tf32() { return tf32_mode() != Tf32Mode::none; }
void set_allow_tf32(bool allow) { set_tf32_mode(allow ? Tf32Mode::all : Tf32Mode::none); }

bool is_deterministic() { return process_settings().deterministic; }

void set_deterministic(bool deterministic) {
  LazyMode::flush_active();
  process_settings().deterministic = deterministic;
}

}  // namespace spool
