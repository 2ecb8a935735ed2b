#pragma once

#include <cstdint>
#include <span>

#include "src/state/host_bytes.h"

namespace spool::data {

/// Reverses the bytes of each element of a dense tensor that has just been read.
inline void swap_bytes(const Tensor& tensor) {
  const auto swap_each = [&]<class Word>(Word (*swapped)(Word)) {
    for (Word& word : std::span(view_of(tensor).as<Word>(), tensor.numel())) word = swapped(word);
  };
  const int width = size_of(tensor.dtype());
  if (width == 2) swap_each(+[](std::uint16_t word) { return __builtin_bswap16(word); });
  if (width == 4) swap_each(+[](std::uint32_t word) { return __builtin_bswap32(word); });
  if (width == 8) swap_each(+[](std::uint64_t word) -> std::uint64_t { return __builtin_bswap64(word); });
}

}  // namespace spool::data
