#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "spool/tensor.h"

// An image to be written is [channels, height, width] or [height, width], on any device. Its channels are grey, grey
// and alpha, RGB or RGBA. Its pixels are u8, booleans, or reals from 0 to 1; a real outside that range is clamped, and
// NaN is black. Any other shape or dtype throws, and so does an image without pixels.

#pragma GCC visibility push(default)
namespace spool::data {

/// The bytes of a PNG file.
std::string encode_png(const Tensor& image);

struct WriteImageOptions {
  int quality = 90;  ///< For JPEG, from 1 to 100.
};

/// A PNG or a JPEG file, as the extension says. JPEG has no alpha, so an image with alpha throws. An old file is
/// replaced only by a whole one.
void write_image(const std::filesystem::path& path, const Tensor& image, const WriteImageOptions& options = {});

struct GridOptions {
  std::int64_t nrow = 8;     ///< How many images stand in each row.
  std::int64_t padding = 2;  ///< Pixels between the images, and around them.
  bool normalize = false;    ///< Takes `value_range` to reals from 0 to 1.
  /// By default the lowest and the highest value. It throws without `normalize`.
  std::optional<std::array<double, 2>> value_range = std::nullopt;
  bool scale_each = false;  ///< Takes the lowest and the highest value of each image, and not of the batch.
  Number pad_value = 0;
};

/// Lays out a batch [count, channels, height, width] as one image, row by row. As in torchvision, grey becomes RGB, and
/// a single image, which may also come without the first axes, gets no padding.
Tensor make_grid(const Tensor& images, const GridOptions& options = {});

}  // namespace spool::data
#pragma GCC visibility pop
