#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "spool/tensor.h"
#include "src/ir/view.h"
#include "src/runtime/allocator.h"
#include "src/runtime/pack_cache.h"

namespace spool {

struct Node;

/// A PackCache that is made at its first use, by whichever thread comes first.
class LazyPackCache {
 public:
  LazyPackCache() = default;
  ~LazyPackCache() { delete cache_.load(std::memory_order_relaxed); }
  LazyPackCache(const LazyPackCache&) = delete;
  LazyPackCache& operator=(const LazyPackCache&) = delete;

  PackCache& get(std::size_t block_bytes);

  void clear() {
    if (PackCache* cache = cache_.load(std::memory_order_acquire)) cache->clear();
  }

 private:
  std::atomic<PackCache*> cache_ = nullptr;
};

/// The memory that a tensor and its views share. It is allocated when a kernel first needs it, so that an op's results
/// can be described without running the op.
struct Storage {
  std::size_t bytes = 0;
  Buffer buffer = {};
  std::shared_ptr<void> lender = nullptr;  ///< Keeps memory alive that the buffer has only borrowed.
  std::uint64_t version = 0;               ///< Counts writes in place.
  bool is_weight = false;  ///< It belongs to a parameter or a module's buffer, so it may stay the same for many calls.

  bool is_shared_outside = false;  ///< Other code can write to it unseen, so nothing that comes from it is cached.
  bool has_raw_writer = false;     ///< The same holds once `mutable_data` has given out its address.
  bool has_raw_reader = false;     ///< `data` has given it out, so other code sees a write as soon as it is made.

  // While a deferred kernel has yet to fill it: whose kernel that is, and the storage's number there.
  const void* awaited_from = nullptr;
  int deferred_index = 0;

  // Each run of a recomputed function starts an epoch, which tells the memory that it makes from what was there.
  static inline std::atomic<std::uint64_t> current_epoch = 0;
  std::uint64_t epoch = current_epoch.load(std::memory_order_relaxed);

  LazyPackCache packs = {};  ///< Used only while the storage is steady.

  void count_write() {
    ++version;
    packs.clear();
  }

  bool is_volatile() const { return is_shared_outside || has_raw_writer; }
  bool is_steady() const { return is_weight && !is_volatile(); }
};

struct TensorImpl {
  std::shared_ptr<Storage> storage;  ///< Null for a literal.
  std::optional<Number> literal;     ///< Set in the stand-in for a plain number among an op's operands.
  int64_t offset = 0;                ///< In elements.
  Shape shape;
  Strides strides;
  DType dtype = DType::f32;
  Device device;

  std::shared_ptr<Node> node;  ///< The recorded op that produced this tensor, if any.
  int output_index = 0;        ///< Which of its outputs this is.
  bool is_parameter = false;
  bool is_frozen = false;
  bool stands_for_rows = false;  ///< It is a copy of the rows that a sparse embedding has looked up in its table.

  // A write that is recorded gives the base a new history, from which its views then take theirs.
  std::shared_ptr<TensorImpl> base;   ///< For a view that was taken while recording: the tensor that is not one.
  std::uint64_t recorded_writes = 0;  ///< In a view: how many the base had when the view's history was made.

  void (*refresh_view)(const Tensor&) = nullptr;  ///< In a base with such writes: gives a view its new history.
  bool is_untracked_view = false;                 ///< It shares the memory of a tensor that is not its base.

  bool has_stale_history() const { return base && base->recorded_writes != recorded_writes; }
  bool requires_grad() const { return node != nullptr || (is_parameter && !is_frozen) || has_stale_history(); }
};

/// A dense tensor whose elements are yet to be written: row-major, or in the memory order given. Throws in the name of
/// `op` if a size is negative or the total overflows.
Tensor blank(std::string_view op, const Shape& shape, DType dtype, Device device);
Tensor blank(std::string_view op, const Shape& shape, DType dtype, Device device, const Axes& order);

/// A new tensor without history on the storage of `base`. The offset counts from base's.
Tensor alias(const Tensor& base);
Tensor alias(const Tensor& base, const Shape& shape, const Strides& strides, int64_t offset = 0);

/// What a kernel needs of a tensor; allocates its storage if that has not happened. An undefined tensor is absent.
View view_of(const Tensor& tensor);

inline bool is_literal(const Tensor& tensor) { return tensor.impl().literal.has_value(); }
inline Axes memory_order(const Tensor& tensor) { return memory_order(tensor.shape(), tensor.strides()); }

/// Throws unless the storage has been filled.
void require_computed(const Storage& storage);

/// Brings a view's history up to date with the recorded writes to its base.
inline void refresh_history(const Tensor& view) { view.impl().base->refresh_view(view); }

/// Gives `tensor` the data and history of `source`, as seen through every handle. A parameter stays one.
void replace_contents(const Tensor& tensor, const Tensor& source);

}  // namespace spool
