#pragma once

#include <cstdint>
#include <vector>

#include "spool/tensor.h"

// Copies of a tensor with its elements repeated, moved or framed.

#pragma GCC visibility push(default)
namespace spool {

enum class PadMode : std::uint8_t { constant, reflect, replicate, circular };

struct PadOptions {
  PadMode mode = PadMode::constant;
  Number value = 0;  ///< For the constant mode.
};

/// `amounts` are pairs, before and after, that start with the last axis: {left, right, top, bottom} for an image.
/// A negative amount cuts.
Tensor pad(const Tensor& x, const std::vector<std::int64_t>& amounts, const PadOptions& options = {});

/// Repeats the whole of `x`. The counts are for the last axes; further ones add axes in front.
Tensor tile(const Tensor& x, const IntList& counts);

/// Repeats each position along an axis.
Tensor repeat_interleave(const Tensor& x, std::int64_t count, int axis);

Tensor flip(const Tensor& x, const Axes& axes);

/// Moves the elements along an axis; those that leave at one end come back at the other.
Tensor roll(const Tensor& x, std::int64_t shift, int axis);

// For the matrices in the last two axes. Diagonal 0 is the main one, and 1 is above it.

Tensor tril(const Tensor& x, std::int64_t diagonal = 0);  ///< Zeros above the diagonal.
Tensor triu(const Tensor& x, std::int64_t diagonal = 0);  ///< Zeros below it.

/// The elements with equal positions along two axes, which give way to a new last one.
Tensor diagonal(const Tensor& x, int first = 0, int second = 1);

/// [batch, channels * factor², height, width] to [batch, channels, height * factor, width * factor], and back.
Tensor pixel_shuffle(const Tensor& x, std::int64_t factor);
Tensor pixel_unshuffle(const Tensor& x, std::int64_t factor);

}  // namespace spool
#pragma GCC visibility pop
