#pragma once

#include <cstdint>

#include "spool/tensor.h"

#pragma GCC visibility push(default)
namespace spool::nn {

/// The keys and values that an attention layer has seen so far, as [batch, heads, steps, features]. Unless they have a
/// history, it keeps room for more, so that a step copies only what is new. A copy of a cache goes its own way.
class KeyValueCache {
 public:
  /// The number of steps.
  std::int64_t size() const { return size_; }

  /// These are undefined while it is empty.
  Tensor keys() const { return filled(keys_); }
  Tensor values() const { return filled(values_); }

  /// Adds steps. Throws, and changes nothing, if they differ from the earlier ones in another size, the dtype or the
  /// device.
  void append(const Tensor& keys, const Tensor& values);

  /// Forgets the steps from this one on. Throws if it is negative.
  void truncate(std::int64_t size);

  /// Keeps these samples of the batch, in this order, as a beam search does.
  void select(const Tensor& samples);

 private:
  Tensor filled(const Tensor& room) const { return size_ > 0 ? room.slice(2, 0, size_) : Tensor(); }

  Tensor keys_;
  Tensor values_;
  std::int64_t size_ = 0;
};

}  // namespace spool::nn
#pragma GCC visibility pop
