#pragma once

#include "kernels/cuda/device/prelude.cuh"
#include "src/ir/philox.h"

namespace spool::cuda {

inline void iota(const FillArguments& arguments) {
  if (thread_number() < arguments.count) static_cast<long long*>(arguments.out)[thread_number()] = thread_number();
}

/// A thread for each Philox block.
template <class T>
void fill_random(const FillArguments& arguments) {
  constexpr int kPerBlock = sizeof(PhiloxBlock) / sizeof(T);
  const PhiloxBlock block = philox(arguments.seed.get(), arguments.offset.get() + thread_number());
#pragma unroll
  for (int element = 0; element < kPerBlock; ++element) {
    const long long position = thread_number() * kPerBlock + element;
    if (position < arguments.count) static_cast<T*>(arguments.out)[position] = random_element<T>(block, element);
  }
}

}  // namespace spool::cuda
