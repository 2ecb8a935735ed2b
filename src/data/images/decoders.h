#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "src/state/input_file.h"
#include "src/tensor/tensor_impl.h"

// Each decoder gives the first image of a file as it is stored, and refuses in the name of the file.

namespace spool::data {

using Color = std::array<std::uint8_t, 3>;

struct Raster {
  /// [height, width, channels]. One channel is grey or an index; of more, the first three are RGB. The dtype is u8, or
  /// i16 for unsigned samples of 16 bits, or f64 for one channel of any other kind.
  Tensor samples;
  int white = 255;                  ///< The sample of full brightness.
  std::vector<Color> palette = {};  ///< If there is one. An index past its end is black.
  int orientation = 1;              ///< As EXIF numbers it.
};

using Decoder = Raster (*)(const InputFile& file, std::string_view bytes);

Raster decode_bmp(const InputFile& file, std::string_view bytes);
Raster decode_gif(const InputFile& file, std::string_view bytes);
Raster decode_jpeg(const InputFile& file, std::string_view bytes);
Raster decode_netpbm(const InputFile& file, std::string_view bytes);
Raster decode_png(const InputFile& file, std::string_view bytes);
Raster decode_tiff(const InputFile& file, std::string_view bytes);
Raster decode_webp(const InputFile& file, std::string_view bytes);

/// For a file that starts with these bytes, of which it needs `kSignatureBytes`. Null if it is of no known format.
Decoder decoder_for(std::string_view start);
inline constexpr std::size_t kSignatureBytes = 12;
inline constexpr std::string_view kFormatNames = "JPEG, PNG, WebP, GIF, TIFF, BMP, PPM, PGM or PBM";

/// The most pixels that a byte of a PNG file holds: one bit each, deflated.
inline constexpr int64_t kMostPixelsPerByte = 8 * 1032;

/// Memory for the samples. Refuses a size past the limit, or past the `room` for pixels that the file has.
Tensor blank_samples(const InputFile& file, const Shape& shape, DType dtype = DType::u8, int64_t room = kEnd);

/// The orientation that EXIF data gives, or else XMP data, or else 1. Either may be empty or damaged.
int orientation_in(std::string_view exif, std::string_view xmp);

/// A number of up to four bytes. Nothing if it does not lie within `bytes`.
inline std::optional<std::uint32_t> number_at(std::string_view bytes, std::size_t at, std::size_t width,
                                              bool is_little_endian) {
  if (at > bytes.size() || width > bytes.size() - at) return std::nullopt;
  std::uint32_t value = 0;
  for (std::size_t index = 0; index < width; ++index)
    value = value << 8 | static_cast<unsigned char>(bytes[at + (is_little_endian ? width - 1 - index : index)]);
  return value;
}

/// A sample in a row of samples of 1, 2, 4 or 8 bits, which fill each byte from its highest bit.
inline std::uint8_t packed_sample(std::string_view row, int64_t index, int bits) {
  const int64_t bit = index * bits;
  return static_cast<unsigned char>(row[bit / 8]) >> (8 - bits - bit % 8) & ((1 << bits) - 1);
}

}  // namespace spool::data
