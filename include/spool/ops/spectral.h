#pragma once

#include <cstdint>
#include <optional>

#include "spool/ops/creation.h"
#include "spool/ops/rearranging.h"

#pragma GCC visibility push(default)
namespace spool {

struct StftOptions {
  std::optional<std::int64_t> hop_length = std::nullopt;  ///< By default a quarter of `n_fft`.
  Tensor window = {};  ///< By default ones. One that is shorter than `n_fft` lies in the middle of the frame.
  bool center = true;  ///< Pad both ends by half a frame, so that frame t is centred on sample `t * hop_length`.
  PadMode pad_mode = PadMode::reflect;
  bool normalized = false;  ///< Divide by the root of `n_fft`.
  bool onesided = true;     ///< Give only the first `n_fft / 2 + 1` frequencies, which the others mirror.
};

/// The short-time Fourier transform of real signals [..., time], as [..., frequencies, frames, 2]; the last axis holds
/// the real and the imaginary part. Throws if `n_fft` is above 65,536, or has a prime factor above 4,096.
Tensor stft(const Tensor& x, std::int64_t n_fft, const StftOptions& options = {});

/// Periodic windows, as `stft` needs them.
Tensor hann_window(std::int64_t length, const TensorOptions& options = {});
Tensor hamming_window(std::int64_t length, const TensorOptions& options = {});

/// HTK's scale is logarithmic throughout, and Slaney's is linear below 1 kHz.
enum class MelScale : std::uint8_t { htk, slaney };

struct MelOptions {
  double f_min = 0;
  std::optional<double> f_max = std::nullopt;  ///< By default half the sample rate.
  bool normalized = false;                     ///< Each band has the area 1, as Slaney's have, instead of the height 1.
  MelScale mel_scale = MelScale::htk;
};

/// A triangular filter for each of `n_mels` bands, over `n_freqs` frequencies from 0 to half the sample rate, as f32
/// [n_freqs, n_mels]. Throws unless `0 <= f_min < f_max`.
Tensor melscale_fbanks(std::int64_t n_freqs, std::int64_t n_mels, double sample_rate, const MelOptions& options = {});

}  // namespace spool
#pragma GCC visibility pop
