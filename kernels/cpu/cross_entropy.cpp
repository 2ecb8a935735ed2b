#include <algorithm>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd_targets.h"
#include "kernels/cpu/threads.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/cross_entropy.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vector-inl.h"

// The softmax is never stored. Forward reads each row twice while it is in cache; backward recomputes it from the
// row's two statistics as it writes the gradient.

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kCostPerLogit = 4;

template <class T>
void forward_row(const ir::ClassScores& problem, int64_t row, T& loss, T& counted) {
  using S = Simd<T>;
  const int64_t classes = problem.logits.shape[1];
  const int64_t target = problem.targets.as<int64_t>()[row];
  loss = counted = 0;
  if (target == problem.ignore_index || !check_index(target, classes, Fault::class_out_of_range)) return;

  const T* logits = problem.logits.as<T>() + row * classes;
  auto peaks = S::splat(-S::kInfinity);
  S::for_each_vector(classes, [&](int64_t column, int count)
                                  HWY_ATTR { peaks = hn::Max(peaks, S::load(logits + column, count, -S::kInfinity)); });
  const T peak = hn::GetLane(hn::MaxOfLanes(typename S::Tag(), peaks));
  auto exponentials = S::splat(0);
  auto shifted = S::splat(0);
  S::for_each_vector(classes, [&](int64_t column, int count) HWY_ATTR {
    exponentials += S::exp(S::load(logits + column, count, -S::kInfinity) - S::splat(peak));
    shifted += S::load(logits + column, count, peak) - S::splat(peak);
  });
  const T log_total = std::log(S::sum_of_lanes(exponentials));
  problem.statistics.as<T>()[2 * row] = peak;
  problem.statistics.as<T>()[2 * row + 1] = log_total;
  const T mean_logit = S::sum_of_lanes(shifted) / static_cast<T>(classes);
  loss = smoothed_loss<T>(logits[target] - peak, mean_logit, log_total, static_cast<T>(problem.smoothing));
  counted = 1;
}

template <class T>
void backward_row(const ir::ClassScores& problem, int64_t row, T loss_grad, T* out) {
  using S = Simd<T>;
  const int64_t classes = problem.logits.shape[1];
  const int64_t target = problem.targets.as<int64_t>()[row];
  if (target == problem.ignore_index) return static_cast<void>(std::fill_n(out, classes, 0));
  const T* logits = problem.logits.as<T>() + row * classes;
  const auto peak = S::splat(problem.statistics.as<T>()[2 * row]);
  const auto log_total = S::splat(problem.statistics.as<T>()[2 * row + 1]);
  const auto spread = S::splat(static_cast<T>(problem.smoothing / static_cast<double>(classes)));
  S::for_each_vector(classes, [&](int64_t column, int count) HWY_ATTR {
    const auto probability = S::exp(S::load(logits + column, count, 0) - peak - log_total);
    S::store((probability - spread) * S::splat(loss_grad), out + column, count);
  });
  out[target] -= static_cast<T>(1 - problem.smoothing) * loss_grad;
}

template <class T>
void forward_as(const ir::ClassScores& problem, const View& losses, const View& counted) {
  parallel_for(losses.shape[0], kCostPerLogit * problem.logits.shape[1], [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t row = begin; row < end; ++row) forward_row(problem, row, losses.as<T>()[row], counted.as<T>()[row]);
  });
}

template <class T>
void backward_as(const ir::ClassScores& problem, const View& loss_grad, const View& logits_grad) {
  const int64_t classes = problem.logits.shape[1];
  parallel_for(loss_grad.shape[0], kCostPerLogit * classes, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t row = begin; row < end; ++row) {
      backward_row(problem, row, loss_grad.as<T>()[row * loss_grad.strides[0]], logits_grad.as<T>() + row * classes);
    }
  });
}

}  // namespace

void forward_kernel(const ir::ClassScores& problem, const View& losses, const View& counted) {
  (losses.dtype == DType::f32 ? forward_as<float> : forward_as<double>)(problem, losses, counted);
}

void backward_kernel(const ir::ClassScores& problem, const View& loss_grad, const View& logits_grad) {
  (loss_grad.dtype == DType::f32 ? backward_as<float> : backward_as<double>)(problem, loss_grad, logits_grad);
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu {

HWY_EXPORT(forward_kernel);
HWY_EXPORT(backward_kernel);

void run(const ir::CrossEntropy& problem, Runner& /*runner*/) {
  HWY_DYNAMIC_DISPATCH(forward_kernel)(problem, problem.losses, problem.counted);
}

void run(const ir::CrossEntropyGrad& problem, Runner& /*runner*/) {
  HWY_DYNAMIC_DISPATCH(backward_kernel)(problem, problem.loss_grad, problem.logits_grad);
}

}  // namespace spool::cpu
#endif
