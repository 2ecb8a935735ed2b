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

template <class T>
void fill_random(std::uint64_t seed, std::uint64_t offset, T* out, int64_t count) {
  constexpr int kPerBlock = sizeof(PhiloxBlock) / sizeof(T);
  const int64_t whole_blocks = count / kPerBlock;
  parallel_for(whole_blocks, 32, [=](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t index = begin; index < end; ++index) {
      const PhiloxBlock block = philox(seed, offset + index);
      for (int element = 0; element < kPerBlock; ++element) {
        out[index * kPerBlock + element] = random_element<T>(block, element);
      }
    }
  });
  const PhiloxBlock last = philox(seed, offset + whole_blocks);
  for (int element = 0; element < count % kPerBlock; ++element) {
    out[whole_blocks * kPerBlock + element] = random_element<T>(last, element);
  }
}

}  // namespace

void random_kernel(std::uint64_t seed, std::uint64_t offset, const View& out) {
  if (out.dtype == DType::f32) return fill_random(seed, offset, out.as<float>(), out.shape.numel());
  if (out.dtype == DType::f64) return fill_random(seed, offset, out.as<double>(), out.shape.numel());
  fill_random(seed, offset, out.as<int64_t>(), out.shape.numel());
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu {

HWY_EXPORT(random_kernel);

void run(const ir::Random& random, Runner& /*runner*/) {
  const auto value = [](const View& view) { return view.literal ? view.literal->as<int64_t>() : *view.as<int64_t>(); };
  HWY_DYNAMIC_DISPATCH(random_kernel)(value(random.seed), value(random.offset), random.out);
}

void run(const ir::Iota& iota, Runner& /*runner*/) {
  std::iota(iota.out.as<int64_t>(), iota.out.as<int64_t>() + iota.out.shape[0], int64_t{0});
}

}  // namespace spool::cpu
#endif
