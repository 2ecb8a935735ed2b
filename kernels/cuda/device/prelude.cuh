#pragma once

// What every kernel starts with. Kernels are compiled at run time by NVRTC, for which a function without annotations is
// a device function. They also compile as host C++, on the tests' stand-in for a grid.

#include "kernels/common/scalar.h"
#include "kernels/cuda/device/arguments.h"
#include "src/ir/convert.h"

#ifdef __CUDACC_RTC__
extern "C" {
__device__ spool::cuda::FaultRecord* fault_record;
}

inline void spool::report_fault(Fault fault, long long value, long long limit) {
  *fault_record = {static_cast<long long>(fault), value, limit};
}

/// The shared memory that the launch asked for.
inline char* dynamic_shared_memory() {
  extern __shared__ __align__(32) char memory[];
  return memory;
}

/// A barrier for all threads of a cluster, after which each sees what the others wrote before it. Before Hopper, a
/// cluster is one block.
inline void synchronize_cluster() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive.release;\nbarrier.cluster.wait.acquire;" ::: "memory");
#else
  __syncthreads();
#endif
}
#endif

namespace spool::cuda {

inline long long thread_number() { return static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x; }

// The functions that formulas are written in, beyond CUDA's own.

template <class T>
T choose(bool condition, T a, T b) {
  return condition ? a : b;
}

inline bool either(bool a, bool b) { return a || b; }

template <class T>
bool is_nan(T a) {
  return a != a;
}

template <class T>
T negated(T a) {
  return -a;
}

template <class T>
T magnitude(T a) {
  if constexpr (kIsReal<T>) return fabs(a);
  return a < 0 ? -a : a;
}

template <class T>
T round_down(T a) {
  if constexpr (kIsReal<T>) return floor(a);
  return a;
}

template <class T>
T round_to_even(T a) {
  if constexpr (kIsReal<T>) return rint(a);
  return a;
}

template <class T>
T checked_probability(T a) {
  return scalar_probability(a);
}

inline long long both_bits(long long a, long long b) { return a & b; }

template <class T>
T as_bfloat16(T a) {
  return convert<T>(convert<BFloat16>(a));
}

template <class T>
T as_float16(T a) {
  return convert<T>(convert<Float16>(a));
}

template <class T>
T power(T a, T b) {
  if constexpr (kIsReal<T>) {
    return pow(a, b);
  } else {
    return integer_power(a, b);
  }
}

template <class T>
T floored_quotient(T a, T b) {
  return scalar_quotient(a, b);
}

template <class T>
T floored_remainder(T a, T b) {
  return scalar_remainder(a, b);
}

}  // namespace spool::cuda
