// What CUDA gives a kernel, for the host's compiler. Including <cmath> would take longer than all the rest.

static const spool::simulator::ThreadState* running;

#define __forceinline__ inline
#define __global__
#define __grid_constant__
#define __launch_bounds__(threads)
#define __shared__ static
#define gridDim (running->grid_size)
#define blockDim (running->block_size)
#define blockIdx (running->block)
#define threadIdx (running->thread)

#define SPOOL_UNARY(name)                  \
  extern "C" double name(double) noexcept; \
  inline float name(float a) { return __builtin_##name##f(a); }
#define SPOOL_BINARY(name)                         \
  extern "C" double name(double, double) noexcept; \
  inline float name(float a, float b) { return __builtin_##name##f(a, b); }

SPOOL_UNARY(asin)
SPOOL_UNARY(atan)
SPOOL_UNARY(cos)
SPOOL_UNARY(erf)
SPOOL_UNARY(exp)
SPOOL_UNARY(expm1)
SPOOL_UNARY(fabs)
SPOOL_UNARY(floor)
SPOOL_UNARY(log)
SPOOL_UNARY(log1p)
SPOOL_UNARY(rint)
SPOOL_UNARY(sin)
SPOOL_UNARY(sqrt)
SPOOL_UNARY(tanh)
SPOOL_BINARY(atan2)
SPOOL_BINARY(fmax)
SPOOL_BINARY(fmod)
SPOOL_BINARY(pow)

inline void __syncthreads() { running->wait_at(spool::simulator::Barrier::block); }
inline void __threadfence() {}
inline void synchronize_cluster() { running->wait_at(spool::simulator::Barrier::cluster); }
inline char* dynamic_shared_memory() { return running->shared_memory; }

template <class T>
T __shfl_xor_sync(unsigned /*lanes*/, T value, int distance) {
  __builtin_memcpy(&running->offers[threadIdx.x], &value, sizeof(T));
  running->wait_at(spool::simulator::Barrier::warp);
  __builtin_memcpy(&value, &running->offers[threadIdx.x ^ distance], sizeof(T));
  running->wait_at(spool::simulator::Barrier::warp);
  return value;
}

// Threads take turns, and only at barriers, so every step is atomic.

template <class T>
void atomicAdd(T* total, T value) {
  *total += value;
}

inline unsigned atomicInc(unsigned* count, unsigned most) {
  const unsigned old = *count;
  *count = old >= most ? 0 : old + 1;
  return old;
}

template <class T>
T atomicCAS(T* at, T expected, T next) {
  const T old = *at;
  if (old == expected) *at = next;
  return old;
}

/// -fsanitize=alignment calls this.
extern "C" [[gnu::visibility("hidden")]] void __ubsan_handle_type_mismatch_v1_abort(void* /*place*/, void* address) {
  running->on_misaligned(address);
}

template <class Arguments>
inline void call_kernel(void (*kernel)(Arguments), const void* arguments) {
  kernel(*static_cast<const Arguments*>(arguments));
}
