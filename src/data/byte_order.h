#pragma once

#include <algorithm>

#include "src/state/host_bytes.h"

namespace spool::data {

/// Reverses the bytes of each element of a dense tensor that has just been read.
inline void swap_bytes(const Tensor& tensor) {
  std::byte* data = view_of(tensor).data;
  const int width = size_of(tensor.dtype());
  for (std::size_t at = 0; width > 1 && at < bytes_of(tensor); at += width) std::reverse(data + at, data + at + width);
}

}  // namespace spool::data
