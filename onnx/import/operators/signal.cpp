#include <cmath>
#include <numbers>

#include "onnx/import/node_call.h"
#include "spool/ops/creation.h"
#include "spool/ops/elementwise.h"
#include "spool/ops/joining.h"
#include "spool/ops/matmul.h"
#include "src/ops/indexing.h"
#include "src/ops/padding.h"

// Fourier transforms, as products with the transform's matrix. That suits the short frames of speech models.

namespace spool::onnx::imported {
namespace {

using Call = const NodeCall&;

constexpr int64_t kLongest = 4096;

/// `x` is [..., length, 1 or 2]: real, or real and imaginary. The result has `outputs` of the `length` frequencies.
Tensor transform(const Tensor& x, int64_t length, int64_t outputs, bool inverse) {
  require(length >= 1 && length <= kLongest, "the length must be from 1 to {}, but is {}", kLongest, length);
  require(x.size(-1) == 1 || x.size(-1) == 2, "the last axis of {} must hold 1 or 2 parts", x.shape());
  Margins margins;
  margins.set(x.dim() - 2, 0, length - x.size(-2));
  const Tensors parts = unbind(pad(x, margins).to(DType::f64), -1);
  const TensorOptions there{.device = x.device()};
  const Tensor turns =
      remainder(arange(length, there).unsqueeze(1) * arange(outputs, there), length).to(DType::f64) / length;
  const Tensor angles = turns * (inverse ? 2 : -2) * std::numbers::pi;
  const auto rotated = [&](const Tensor& part) {
    return std::array{matmul(part, cos(angles)), matmul(part, sin(angles))};
  };
  auto [real, imaginary] = rotated(parts[0]);
  if (parts.size() == 2) {
    const auto [by_cosine, by_sine] = rotated(parts[1]);
    real = real - by_sine;
    imaginary = imaginary + by_cosine;
  }
  return (stack({real, imaginary}, -1) / (inverse ? length : 1)).to(x.dtype());
}

Tensor discrete_transform(Call node) {
  const int axis = resolve_axis("DFT", node.has(2) ? node.integer(2) : node.integer("axis", node.opset < 20 ? 1 : -2),
                                node[0].dim());
  const Tensor x = node[0].transpose(axis, -2);
  const bool inverse = node.flag("inverse");
  const bool is_half = node.flag("onesided");
  const int64_t length = node.has(1) ? node.integer(1) : (inverse && is_half ? 2 * (x.size(-2) - 1) : x.size(-2));
  if (!inverse || !is_half) return transform(x, length, is_half ? length / 2 + 1 : length, inverse).transpose(axis, -2);
  // Each frequency but the outer ones also stands for its mirror image.
  const Tensor half = x.slice(-2, 0, length / 2 + 1);
  const Tensor frequencies = arange(half.size(-2), {.device = node.device}).unsqueeze(1);
  const Tensor doubled = where((frequencies == 0) | (2 * frequencies == length), half, 2 * half);
  return transform(doubled, length, length, true).slice(-1, 0, 1).transpose(axis, -2);
}

Tensor short_time_transform(Call node) {
  // PyTorch's exporter leaves out the last axis of a real signal.
  const Tensor x = node[0].dim() == 2 ? node[0].unsqueeze(-1) : node[0];
  const int64_t step = node.integer(1);
  const int64_t length = node.has(3) ? node.integer(3) : node[2].numel();
  require(x.dim() == 3 && step > 0 && length > 0 && length <= std::min(x.size(1), kLongest),
          "frames of {} every {} do not fit {}", length, step, x.shape());
  const TensorOptions there{.device = node.device};
  Tensor frames = take(x, 1, arange(0, x.size(1) - length + 1, step, there).unsqueeze(1) + arange(length, there));
  if (node.has(2)) frames = frames * node[2].unsqueeze(1);
  return transform(frames, length, node.flag("onesided", true) ? length / 2 + 1 : length, false);
}

/// A triangle for each band, whose corners are whole frequencies of the transform.
Tensor mel_weights(Call node) {
  const int64_t bands = node.integer(0);
  const int64_t length = node.integer(1);
  const double rate = node.real(2);
  require(bands >= 0 && bands <= INT32_MAX && length >= 0 && rate > 0, "a count or the sample rate is out of range");
  const auto in_mels = [&](int input) { return 2595 * std::log10(1 + node.real(input) / 700); };
  const TensorOptions there{DType::f64, node.device};
  const Tensor mels = arange(bands + 2, there) * ((in_mels(4) - in_mels(3)) / (bands + 2)) + in_mels(3);
  const Tensor corners = floor((length + 1) * (700 * (pow(10, mels / 2595) - 1)) / rate);
  const Tensor low = corners.slice(0, 0, bands);
  const Tensor center = corners.slice(0, 1, bands + 1);
  const Tensor high = corners.slice(0, 2);
  const Tensor bins = arange(length / 2 + 1, there).unsqueeze(1);
  const Tensor slopes =
      where(bins < center, (bins - low) / clamp_min(center - low, 1), (high - bins) / clamp_min(high - center, 1));
  return where(bins == center, 1, clamp_min(slopes, 0)).to(node.dtype("output_datatype", DType::f32));
}

}  // namespace

Importers signal_importers() {
  return {{"DFT", {"axis inverse onesided", discrete_transform}},
          {"STFT", {"onesided", short_time_transform}},
          {"MelWeightMatrix", {"output_datatype", mel_weights}}};
}

}  // namespace spool::onnx::imported
