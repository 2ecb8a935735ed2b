#pragma once

#include <string_view>

#include "src/state/input_file.h"
#include "src/tensor/tensor_impl.h"

// Each decoder gives u8 [height, width, 3], and refuses in the name of the file.

namespace spool::data {

Tensor decode_jpeg(const InputFile& file, std::string_view bytes);
Tensor decode_png(const InputFile& file, std::string_view bytes);

/// Memory for the pixels. Refuses a size past the limit, or one that so few bytes cannot hold.
inline Tensor blank_image(const InputFile& file, std::string_view bytes, int64_t height, int64_t width,
                          int64_t channels) {
  constexpr int64_t kMostPixels = int64_t{1} << 28;
  constexpr int64_t kMostPixelsPerByte = 8 * 1032;  // One bit each, deflated.
  if (height * width > kMostPixels)
    file.refuse("it has {} x {} pixels, and the limit is {} in all", width, height, kMostPixels);
  if (height * width > std::ssize(bytes) * kMostPixelsPerByte)
    file.refuse("the file is too short for {} x {} pixels", width, height);
  return blank("read_image", {height, width, channels}, DType::u8, Device::cpu());
}

}  // namespace spool::data
