#include "src/ops/signal/spectral.h"

#include <cmath>
#include <numbers>

#include "src/ops/autocast.h"
#include "src/ops/checks.h"
#include "src/ops/elementwise/pointwise.h"
#include "src/ops/signal/fourier.h"

namespace spool {
namespace {

// Slaney's scale has 15 mels up to its knee, and then 27 for each factor of 6.4.
constexpr double kKneeHertz = 1000;
constexpr double kKneeMels = 15;
constexpr double kMelsPerFactor = 27;
constexpr double kFactor = 6.4;

Tensor raised_cosine(std::string_view op, int64_t length, double mean, const TensorOptions& options) {
  const DType dtype = options.dtype.value_or(DType::f32);
  if (length < 0 || !is_floating(dtype)) fail(op, "a window cannot have the length {} and the dtype {}", length, dtype);
  if (length == 1) return ones({1}, {dtype, options.device});
  // The square of a sine stays accurate at the ends, where a cosine would cancel.
  const Tensor sines = sin(arange(length, {DType::f64, options.device}) * std::numbers::pi / length);
  return (2 * mean - 1 + 2 * (1 - mean) * square(sines)).to(dtype);
}

/// A window that may be shorter than its frame, in the middle of that.
Tensor centred(const Tensor& window, int64_t length) {
  if (!window.defined()) return window;
  if (window.dim() != 1 || window.numel() < 1 || window.numel() > length)
    fail("stft", "the window must be a vector of 1 to {} elements, but has shape {}", length, window.shape());
  const int64_t missing = length - window.numel();
  return pad(window, {missing / 2, missing - missing / 2});
}

}  // namespace

Tensor transform_frames(std::string_view op, const Tensor& x, const Frames& frames) {
  const auto& [length, step, window, onesided] = frames;
  require_transform_length(op, length);
  if (step < 1 || length > x.size(-2))
    fail(op, "frames of {} samples every {} do not fit a signal of {}", length, step, x.size(-2));
  require_shape(op, "the window", window, {length});
  Tensor samples = x.unfold(-2, length, step);
  if (window.defined()) samples = samples * window.to(x.dtype());
  return fourier_transform(op, samples.transpose(-2, -1), onesided ? length / 2 + 1 : length, false);
}

Tensor stft(const Tensor& x, int64_t n_fft, const StftOptions& options) {
  require_floating("stft", x);
  require_transform_length("stft", n_fft);
  if (x.dim() == 0) fail("stft", "the signal must be [..., time], but has no axes");
  const OriginScope origin("stft");
  Tensor signal = at_least_f32(x);
  if (options.center) signal = pad(signal, {n_fft / 2, n_fft / 2}, {.mode = options.pad_mode});
  if (options.normalized) signal = signal / std::sqrt(n_fft);
  const Frames frames{n_fft, options.hop_length.value_or(n_fft / 4), centred(options.window, n_fft), options.onesided};
  return transform_frames("stft", signal.unsqueeze(-1), frames).transpose(-3, -2).to(dtype_for_statistics(x));
}

Tensor hann_window(int64_t length, const TensorOptions& options) {
  return raised_cosine("hann_window", length, 0.5, options);
}

Tensor hamming_window(int64_t length, const TensorOptions& options) {
  return raised_cosine("hamming_window", length, 0.54, options);
}

double hertz_to_mel(double hertz, MelScale scale) {
  if (scale == MelScale::htk) return 2595 * std::log10(1 + hertz / 700);
  if (hertz < kKneeHertz) return hertz / kKneeHertz * kKneeMels;
  return kKneeMels + kMelsPerFactor * std::log(hertz / kKneeHertz) / std::log(kFactor);
}

Tensor mel_to_hertz(const Tensor& mels, MelScale scale) {
  if (scale == MelScale::htk) return 700 * (pow(10, mels / 2595) - 1);
  return kKneeHertz * where(mels < kKneeMels, mels / kKneeMels, pow(kFactor, (mels - kKneeMels) / kMelsPerFactor));
}

Tensor triangular_filters(const Tensor& frequencies, const Tensor& corners) {
  // Corners may coincide, and the slope between them is then never chosen, or is minus infinity.
  const auto height = [](auto at, auto low, auto peak, auto high) {
    return where(at == peak, 1, maximum(where(at < peak, (at - low) / (peak - low), (high - at) / (high - peak)), 0));
  };
  return fuse(height, frequencies.unsqueeze(1), corners.slice(0, 0, -2), corners.slice(0, 1, -1), corners.slice(0, 2));
}

Tensor melscale_fbanks(int64_t n_freqs, int64_t n_mels, double sample_rate, const MelOptions& options) {
  const double f_max = options.f_max.value_or(sample_rate / 2);
  if (n_freqs < 1 || n_mels < 1 || n_mels > INT32_MAX || !(sample_rate > 0 && std::isfinite(sample_rate))) {
    fail("melscale_fbanks", "n_freqs, n_mels and the sample rate must be positive, but are {}, {} and {}", n_freqs,
         n_mels, sample_rate);
  }
  if (!(options.f_min >= 0 && options.f_min < f_max && std::isfinite(f_max)))
    fail("melscale_fbanks", "needs 0 <= f_min < f_max, but got {} and {}", options.f_min, f_max);
  const MelScale scale = options.mel_scale;
  const TensorOptions wide{.dtype = DType::f64};
  const Tensor corners =
      mel_to_hertz(linspace(hertz_to_mel(options.f_min, scale), hertz_to_mel(f_max, scale), n_mels + 2, wide), scale);
  const Tensor filters = triangular_filters(linspace(0, sample_rate / 2, n_freqs, wide), corners);
  return (options.normalized ? 2 * filters / (corners.slice(0, 2) - corners.slice(0, 0, -2)) : filters).to(DType::f32);
}

}  // namespace spool
