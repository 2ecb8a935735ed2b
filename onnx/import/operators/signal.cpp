#include "onnx/import/node_call.h"
#include "spool/ops/creation.h"
#include "spool/ops/elementwise.h"
#include "src/ops/layout/padding.h"
#include "src/ops/signal/fourier.h"
#include "src/ops/signal/spectral.h"

// Fourier transforms and mel filters.

namespace spool::onnx::imported {
namespace {

using Call = const NodeCall&;

/// `x` is [..., length, 1 or 2]: real, or real and imaginary. The result has `outputs` of the `length` frequencies.
Tensor transform(const Tensor& x, int64_t length, int64_t outputs, bool inverse) {
  require_transform_length("DFT", length);
  Margins margins;
  margins.set(x.dim() - 2, 0, length - x.size(-2));
  return fourier_transform("DFT", pad(x, margins).to(DType::f64), outputs, inverse).to(x.dtype());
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
  require(x.dim() == 3, "the signal must be [batch, time, 1 or 2], but has shape {}", x.shape());
  const Frames frames{length, step, node.optional(2), node.flag("onesided", true)};
  return transform_frames("STFT", x.to(DType::f64), frames).to(x.dtype());
}

/// A triangle for each band, whose corners are whole frequencies of the transform.
Tensor mel_weights(Call node) {
  const int64_t bands = node.integer(0);
  const int64_t length = node.integer(1);
  const double rate = node.real(2);
  require(bands >= 0 && bands <= INT32_MAX && length >= 0 && rate > 0, "a count or the sample rate is out of range");
  const auto in_mels = [&](int input) { return hertz_to_mel(node.real(input), MelScale::htk); };
  const TensorOptions there{DType::f64, node.device};
  const Tensor mels = arange(bands + 2, there) * ((in_mels(4) - in_mels(3)) / (bands + 2)) + in_mels(3);
  const Tensor corners = floor((length + 1) * mel_to_hertz(mels, MelScale::htk) / rate);
  return triangular_filters(arange(length / 2 + 1, there), corners).to(node.dtype("output_datatype", DType::f32));
}

}  // namespace

Importers signal_importers() {
  return {{"DFT", {"axis inverse onesided", discrete_transform}},
          {"STFT", {"onesided", short_time_transform}},
          {"MelWeightMatrix", {"output_datatype", mel_weights}}};
}

}  // namespace spool::onnx::imported
