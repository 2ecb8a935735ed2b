#pragma once

#include <cstdint>
#include <string_view>

#include "spool/tensor.h"

// Functions throw in the name of `op`.

namespace spool {

/// Throws unless `fourier_transform` takes this length.
void require_transform_length(std::string_view op, std::int64_t length);

/// The discrete Fourier transform of f32 or f64 `x` [..., length, 1 or 2], whose last axis holds a real number, or a
/// real and an imaginary part. Gives the first `outputs` frequencies, as [..., outputs, 2].
Tensor fourier_transform(std::string_view op, const Tensor& x, std::int64_t outputs, bool inverse);

}  // namespace spool
