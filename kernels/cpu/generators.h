#pragma once

#include <cstdint>

#include "src/ir/view.h"

namespace spool::cpu {

/// The random numbers from a seed and an offset, which can be read from any position on.
class RandomStream {
 public:
  /// Each is a literal or a single i64 element.
  RandomStream(const View& seed, const View& offset) : seed_(value_of(seed)), offset_(value_of(offset)) {}

  /// Writes `count` elements of f32, f64 or i64, on the calling thread.
  void read(int64_t first, int64_t count, DType dtype, void* out) const;

 private:
  static std::uint64_t value_of(const View& view) {
    return view.literal ? view.literal->as<int64_t>() : *view.as<int64_t>();
  }

  std::uint64_t seed_;
  std::uint64_t offset_;
};

}  // namespace spool::cpu
