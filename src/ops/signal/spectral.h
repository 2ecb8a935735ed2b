#pragma once

#include <string_view>

#include "spool/ops/spectral.h"

// The parts of `stft` and `melscale_fbanks` that ONNX's operators share with them.

namespace spool {

struct Frames {
  std::int64_t length;
  std::int64_t step;
  Tensor window;  ///< [length], or undefined.
  bool onesided;
};

/// Signals [..., time, 1 or 2], as `fourier_transform` takes them, to [..., frames, frequencies, 2]. Throws in the name
/// of `op` if no frame fits.
Tensor transform_frames(std::string_view op, const Tensor& x, const Frames& frames);

double hertz_to_mel(double hertz, MelScale scale);
Tensor mel_to_hertz(const Tensor& mels, MelScale scale);

/// [frequencies, bands]: band i rises from 0 at `corners[i]` to 1 at the next corner, and falls to 0 at the one after.
Tensor triangular_filters(const Tensor& frequencies, const Tensor& corners);

}  // namespace spool
