#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "spool/ops/sizes.h"
#include "spool/tensor.h"

// Each takes an image [channels, height, width] or a batch of them, on any device, and all but `normalize` keep the
// dtype. In a batch, each image gets random numbers of its own. Sizes are a height and a width, or one number for both.

#pragma GCC visibility push(default)
namespace spool::data {

/// Views. They throw if the part does not lie within the image.
Tensor crop(const Tensor& images, std::int64_t top, std::int64_t left, const Sizes& size);
Tensor center_crop(const Tensor& images, const Sizes& size);

struct RandomCropOptions {
  std::int64_t padding = 0;  ///< Zeros on every side, first.
};

Tensor random_crop(const Tensor& images, const Sizes& size, const RandomCropOptions& options = {});

/// Mirrors left and right with probability `p`.
Tensor random_flip(const Tensor& images, double p = 0.5);

/// Bilinear, and antialiased.
Tensor resize(const Tensor& images, const Sizes& size);

/// The same, to this length of the shorter side, keeping the proportions.
Tensor resize_shorter_side(const Tensor& images, std::int64_t length);

struct RandomResizedCropOptions {
  std::array<double, 2> scale = {0.08, 1};           ///< The range of the part's share of the area.
  std::array<double, 2> ratio = {3.0 / 4, 4.0 / 3};  ///< The range of its width over its height.
};

/// A random part, resized.
Tensor random_resized_crop(const Tensor& images, const Sizes& size, const RandomResizedCropOptions& options = {});

/// `(x - mean) / stddev`, with a number for each channel or one for all. u8 pixels are first taken to f32 from 0 to 1.
Tensor normalize(const Tensor& images, const std::vector<double>& mean, const std::vector<double>& stddev);

}  // namespace spool::data
#pragma GCC visibility pop
