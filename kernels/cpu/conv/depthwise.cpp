#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "kernels/cpu/conv/direct.h"
#include "kernels/cpu/conv/tap_runs.h"
#include "kernels/cpu/gemm/gemm.h"
#include "kernels/cpu/pack_layouts.h"
#include "kernels/cpu/simd_targets.h"
#include "kernels/cpu/threads.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/conv/depthwise.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vector-inl.h"

// Vectors lie along the channels. Within a run, all pixels have the same taps, so the loops check no bounds.

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {
namespace {

using S = Simd<float>;

/// Several pixels at a time, which share the loads of the weights and, among `kAdjacent` taps, of the input.
template <int kPixels, int kAdjacent>
HWY_INLINE void filter_pixels(const PixelRun& run, int64_t first, const float* weights, const float* bias,
                              ir::Bounds bounds) {
  const float* from = run.from + first * run.from_step;
  float* to = run.to + first * run.to_step;
  const int64_t from_step = run.from_step;
  const int64_t to_step = run.to_step;
  const std::span<const Tap> taps = run.taps;
  S::for_each_vector(run.channels, [=](int64_t channel, int count) HWY_ATTR __attribute__((always_inline)) {
    S::Vector totals[kPixels];
#pragma GCC unroll 8
    for (S::Vector& total : totals) total = bias != nullptr ? S::load(bias + channel, count, 0) : S::splat(0);
    for (const Tap* line = taps.data(); line != taps.data() + taps.size(); line += kAdjacent) {
      S::Vector factors[kAdjacent];
#pragma GCC unroll 8
      for (int tap = 0; tap < kAdjacent; ++tap) factors[tap] = S::load(weights + line[tap].weight + channel, count, 0);
      const float* source = from + line->source + channel;
#pragma GCC unroll 16
      for (int place = 0; place < kPixels + kAdjacent - 1; ++place, source += from_step) {
        const S::Vector value = S::load(source, count, 0);
#pragma GCC unroll 8
        for (int tap = 0; tap < kAdjacent; ++tap) {
          if (const int pixel = place - tap; pixel >= 0 && pixel < kPixels)
            totals[pixel] = hn::MulAdd(value, factors[tap], totals[pixel]);
        }
      }
    }
#pragma GCC unroll 8
    for (int pixel = 0; pixel < kPixels; ++pixel)
      S::store(S::clamped(totals[pixel], bounds.low, bounds.high), to + pixel * to_step + channel, count);
  });
}

template <int kAdjacent>
void filter_run(const PixelRun& run, const float* weights, const float* bias, ir::Bounds bounds) {
  // The last block may start early, and so compute some pixels again.
  const auto in_blocks = [&]<int kPixels>(int64_t first, int64_t end) HWY_ATTR {
    for (; first < end; first += kPixels)
      filter_pixels<kPixels, kAdjacent>(run, std::min(first, end - kPixels), weights, bias, bounds);
  };
  if (run.pixels < 4) return in_blocks.template operator()<1>(0, run.pixels);
  const int64_t by_eight = run.pixels >= 8 && run.pixels % 8 > 4 ? run.pixels : run.pixels / 8 * 8;
  in_blocks.template operator()<8>(0, by_eight);
  in_blocks.template operator()<4>(by_eight, run.pixels);
}

/// Several taps at a time, which share the loads of the output's gradient.
template <int kTaps>
void correlate_taps(const PixelRun& run, const Tap* taps, float* totals) {
  const float* sources[kTaps];
#pragma GCC unroll 9
  for (int tap = 0; tap < kTaps; ++tap) sources[tap] = run.from + taps[tap].source;
  S::for_each_vector(run.channels, [&](int64_t channel, int count) HWY_ATTR __attribute__((always_inline)) {
    S::Vector sums[kTaps];
#pragma GCC unroll 9
    for (S::Vector& sum : sums) sum = S::splat(0);
    for (int64_t pixel = 0; pixel < run.pixels; ++pixel) {
      const S::Vector grad = S::load(run.to + pixel * run.to_step + channel, count, 0);
      const int64_t offset = pixel * run.from_step + channel;
#pragma GCC unroll 9
      for (int tap = 0; tap < kTaps; ++tap)
        sums[tap] = hn::MulAdd(S::load(sources[tap] + offset, count, 0), grad, sums[tap]);
    }
#pragma GCC unroll 9
    for (int tap = 0; tap < kTaps; ++tap) {
      float* total = totals + taps[tap].weight + channel;
      S::store(S::load(total, count, 0) + sums[tap], total, count);
    }
  });
}

}  // namespace

void filter_kernel(const PixelRun& run, const float* weights, const float* bias, ir::Bounds bounds) {
  if (run.adjacent_taps == 3) return filter_run<3>(run, weights, bias, bounds);
  if (run.adjacent_taps == 5) return filter_run<5>(run, weights, bias, bounds);
  if (run.adjacent_taps == 7) return filter_run<7>(run, weights, bias, bounds);
  filter_run<1>(run, weights, bias, bounds);
}

void correlate_kernel(const PixelRun& run, float* totals) {
  static constexpr auto kByTaps = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array{correlate_taps<kIndex + 1>...};
  }(std::make_integer_sequence<int, 9>());
  const int64_t steps = ceil_div(std::ssize(run.taps), std::ssize(kByTaps));
  for (int64_t step = 0; step < steps; ++step) {
    const auto [first, count] = share(std::ssize(run.taps), step, steps);
    kByTaps[count - 1](run, &run.taps[first], totals);
  }
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu {

HWY_EXPORT(filter_kernel);
HWY_EXPORT(correlate_kernel);

void convolve_depthwise(const ir::Convolution& convolution, Runner& runner) {
  const View& weight = convolution.weight;
  const TapRuns runs(convolution);
  const int64_t channels = weight.shape[0];
  const int64_t cost = runs.pixels_per_unit() * channels * (2 + weight.shape[2] * weight.shape[3] / 8);
  const auto by_tap = [&](std::byte* memory) {
    return View{memory, DType::f32, weight.shape, dense_strides(weight.shape, {1, 2, 3, 0})};
  };

  if (convolution.pass != ir::ConvolutionPass::weight) {
    const auto pack = [&](Runner& packer, std::byte* memory) { packer.copy(weight, by_tap(memory)); };
    const auto* weights =
        reinterpret_cast<float*>(runner.packed(weight, kByTap, weight.shape.numel() * sizeof(float), std::ref(pack)));
    return parallel_for(runs.units(), cost, [&](int64_t begin, int64_t end) {
      runs.for_each(begin, end, [&](const PixelRun& run) {
        HWY_DYNAMIC_DISPATCH(filter_kernel)(run, weights, convolution.bias.as<float>(), convolution.bounds);
      });
    });
  }

  const int64_t parts = std::clamp<int64_t>(runs.units() * cost / kWorkPerThread, 1,
                                            std::min<int64_t>(available_threads(), runs.units()));
  const View totals = runner.scratch(DType::f32, {parts, whole_vectors(weight.shape.numel())});
  parallel_for(parts, kWorkPerThread, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      auto* own = totals.select(0, part).as<float>();
      std::fill_n(own, totals.shape[1], 0.0F);
      const auto [unit, units] = share(runs.units(), part, parts);
      runs.for_each(unit, unit + units, [&](const PixelRun& run) { HWY_DYNAMIC_DISPATCH(correlate_kernel)(run, own); });
    }
  });
  if (parts > 1) add_parts(totals.narrow(0, 1, parts - 1), totals.select(0, 0));
  runner.copy(by_tap(totals.data), weight);
}

}  // namespace spool::cpu
#endif
