#include "src/ops/signal/fourier.h"

#include <algorithm>
#include <numbers>

#include "spool/autocast.h"
#include "spool/ops/creation.h"
#include "spool/ops/matmul.h"
#include "src/ops/elementwise/pointwise.h"

// Cooley and Tukey's algorithm with large radices, so that each stage is a matmul: a transform of the length
// radix * rest is `rest` transforms of the length `radix`, whose matrices include the twiddle factors, and then `radix`
// transforms of the length `rest`. All signals go through together, along the innermost axis. Being matmuls, the
// stages run on every device, have gradients, and can be exported.

namespace spool {
namespace {

constexpr int64_t kLongest = 1 << 16;
constexpr int64_t kLargestFactor = 1 << 12;
constexpr int64_t kLargestUsualRadix = 32;

/// The length itself if it is to take one stage.
int64_t radix_of(int64_t length) {
  if (length <= 2 * kLargestUsualRadix) return length;
  for (int64_t radix = kLargestUsualRadix; radix > 1; --radix) {
    if (length % radix == 0 && radix * radix <= length) return radix;
  }
  for (int64_t radix = kLargestUsualRadix; radix * radix <= length; ++radix) {
    if (length % radix == 0) return radix;
  }
  return length;
}

/// The real matrices of a stage, [rest, 2 * outputs, radix * parts]. The one for `b` takes the samples at
/// `a * rest + b`, and gives all real parts before the imaginary ones.
Tensor stage_matrices(const Tensor& like, int64_t radix, int64_t rest, int64_t outputs, int sign) {
  const int64_t parts = like.size(1);
  const auto along = [&](int axis, int64_t size) {
    return arange(size, {like.dtype(), like.device()}).reshape(along_axis(axis, 4, size));
  };
  // Taking an imaginary part turns by a quarter, and giving one turns back.
  const Tensor columns = along(3, radix * parts);
  const Tensor samples = floor(columns / parts);
  const auto cosine = [](auto frequency, auto time, auto quarters, auto period) {
    const auto steps = frequency * time;
    return sin(2 * std::numbers::pi * ((steps - floor(steps / period + 0.5) * period) / period + (quarters + 1) / 4));
  };
  return fuse(cosine, sign * along(2, outputs), samples * rest + along(0, rest),
              columns - samples * parts - along(1, 2), radix * rest)
      .flatten(1, 2);
}

/// [length, parts, signals] to [2, outputs, signals].
Tensor transform_columns(const Tensor& x, int64_t outputs, int sign) {
  const int64_t radix = radix_of(x.size(0));
  const int64_t rest = x.size(0) / radix;
  const int64_t signals = x.size(2);
  if (rest == 1)
    return matmul(stage_matrices(x, radix, 1, outputs, sign)[0], x.flatten(0, 1)).reshape({2, outputs, signals});
  const Tensor interleaved = x.reshape({radix, rest, x.size(1), signals}).transpose(0, 1).flatten(1, 2);
  const Tensor partial = matmul(stage_matrices(x, radix, rest, radix, sign), interleaved);
  const int64_t blocks = ceil_div(outputs, radix);
  return transform_columns(partial.reshape({rest, 2, radix * signals}), blocks, sign)
      .reshape({2, blocks * radix, signals})
      .slice(1, 0, outputs);
}

}  // namespace

void require_transform_length(std::string_view op, int64_t length) {
  if (length < 1 || length > kLongest) fail(op, "the length must be from 1 to {}, but is {}", kLongest, length);
  for (int64_t rest = length; rest > 1; rest /= radix_of(rest)) {
    if (radix_of(rest) > kLargestFactor)
      fail(op, "the length {} has the prime factor {}, which is above {}", length, rest, kLargestFactor);
  }
}

Tensor fourier_transform(std::string_view op, const Tensor& x, int64_t outputs, bool inverse) {
  if (x.size(-1) != 1 && x.size(-1) != 2) fail(op, "the last axis of {} must hold 1 or 2 parts", x.shape());
  const int64_t length = x.size(-2);
  require_transform_length(op, length);
  const Autocast unrounded(DType::f32);
  const Tensor columns = x.unsqueeze(0).flatten(0, -3).permute({1, 2, 0}).contiguous();
  const Tensor spectra = transform_columns(columns, outputs, inverse ? 1 : -1);
  Shape shape = x.shape();
  shape[x.dim() - 2] = outputs;
  shape.back() = 2;
  return (inverse ? spectra / length : spectra).transpose(0, 2).reshape(shape);
}

}  // namespace spool
