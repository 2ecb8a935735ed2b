#pragma once

#include "kernels/common/sort_key.h"
#include "kernels/cuda/device/prelude.cuh"

namespace spool::cuda {

/// One round of a merge sort, with a thread for each element. Its new place is its place in its own sorted run, plus
/// the number of elements in the neighbouring run that come before it.
template <class T>
void merge_runs(const MergeArguments& arguments) {
  if (thread_number() >= arguments.count) return;
  const long long length = arguments.length;
  const long long width = arguments.run_length;
  const long long place = thread_number() % length;
  const long long row = thread_number() - place;
  const auto position_at = [&](long long at) { return arguments.from != nullptr ? arguments.from[row + at] : at; };
  const auto key_at = [&](long long at) {
    return sort_key(static_cast<const T*>(arguments.keys)[row + position_at(at)], arguments.descending != 0);
  };

  const long long run = place / width;
  const long long neighbour = (run ^ 1) * width;
  const unsigned long long key = key_at(place);
  long long low = neighbour;
  long long high = neighbour + width < length ? neighbour + width : length;
  while (low < high) {
    const long long middle = (low + high) / 2;
    // Of equal keys, those in the earlier run come first.
    if (key_at(middle) < key || (key_at(middle) == key && neighbour < place)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  arguments.to[row + (run & ~1LL) * width + place % width + (low - neighbour)] = position_at(place);
}

}  // namespace spool::cuda
