#include "kernels/cpu/generators.h"

#include <array>
#include <numeric>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd_targets.h"
#include "kernels/cpu/threads.h"
#include "src/ir/philox.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/generators.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {
namespace {

/// Computes a fixed number of blocks at a time, which the compiler turns into vectors.
template <class T>
void fill_random(std::uint64_t seed, std::uint64_t offset, int64_t first, int64_t count, T* out) {
  constexpr int kPerBlock = sizeof(PhiloxBlock) / sizeof(T);
  constexpr int kBlocks = 32;
  std::array<T, std::size_t{kBlocks} * kPerBlock> batch;
  for (const int64_t end = first + count; first < end;) {
    const std::uint64_t counter = offset + first / kPerBlock;
    for (int index = 0; index < kBlocks; ++index) {
      const PhiloxBlock block = philox(seed, counter + index);
#pragma GCC unroll 4
      for (int element = 0; element < kPerBlock; ++element)
        batch[index * kPerBlock + element] = random_element<T>(block, element);
    }
    const int64_t skipped = first % kPerBlock;
    const int64_t taken = std::min(end - first, std::ssize(batch) - skipped);
    out = std::copy_n(batch.begin() + skipped, taken, out);
    first += taken;
  }
}

}  // namespace

void random_kernel(std::uint64_t seed, std::uint64_t offset, int64_t first, int64_t count, DType dtype, void* out) {
  if (dtype == DType::f32) return fill_random(seed, offset, first, count, static_cast<float*>(out));
  if (dtype == DType::f64) return fill_random(seed, offset, first, count, static_cast<double*>(out));
  fill_random(seed, offset, first, count, static_cast<int64_t*>(out));
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu {

HWY_EXPORT(random_kernel);

void RandomStream::read(int64_t first, int64_t count, DType dtype, void* out) const {
  HWY_DYNAMIC_DISPATCH(random_kernel)(seed_, offset_, first, count, dtype, out);
}

void run(const ir::Random& random, Runner& /*runner*/) {
  const RandomStream stream(random.seed, random.offset);
  const View& out = random.out;
  parallel_for(out.shape.numel(), 4, [&](int64_t begin, int64_t end) {
    stream.read(begin, end - begin, out.dtype, out.data + begin * size_of(out.dtype));
  });
}

void run(const ir::Iota& iota, Runner& /*runner*/) {
  std::iota(iota.out.as<int64_t>(), iota.out.as<int64_t>() + iota.out.shape[0], int64_t{0});
}

}  // namespace spool::cpu
#endif
