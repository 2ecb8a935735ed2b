#include <tiffio.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstring>
#include <memory>

#include "spool/ops/elementwise.h"
#include "src/data/images/decoders.h"

// libtiff takes images in color to RGBA, whatever their layout. Grey and palette images are read as they are stored,
// since masks need their numbers.

namespace spool::data {
namespace {

class TiffReader {
 public:
  TiffReader(const InputFile& file, std::string_view bytes) : file_(file), bytes_(bytes) {
    const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(TIFFOpenOptionsAlloc(),
                                                                               TIFFOpenOptionsFree);
    check(options != nullptr);
    TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(), tmsize_t{1} << 31);
    TIFFOpenOptionsSetErrorHandlerExtR(options.get(), keep_message, this);
    TIFFOpenOptionsSetWarningHandlerExtR(
        options.get(), [](TIFF*, void*, const char*, const char*, va_list) { return 1; }, nullptr);
    tiff_.reset(TIFFClientOpenExt(
        "TIFF", "r", this, read, [](thandle_t, void*, tmsize_t) { return tmsize_t{-1}; }, seek,
        [](thandle_t) { return 0; },
        [](thandle_t self) -> toff_t { return static_cast<TiffReader*>(self)->bytes_.size(); }, map,
        [](thandle_t, void*, toff_t) {}, options.get()));
    check(tiff_ != nullptr);
    message_[0] = '\0';  // What did not keep the file from opening is not the cause of a later failure.
  }

  TiffReader(const TiffReader&) = delete;
  TiffReader& operator=(const TiffReader&) = delete;

  TIFF* tiff() const { return tiff_.get(); }

  /// T must be the type that libtiff documents for the tag.
  template <class T>
  T field(std::uint32_t tag, T fallback = 0) const {
    TIFFGetFieldDefaulted(tiff(), tag, &fallback);
    return fallback;
  }

  void check(bool succeeded) const {
    if (!succeeded) file_.refuse("the TIFF file is damaged, cut short or of an unusual kind: {}", message_.data());
  }

 private:
  static int keep_message(TIFF* /*tiff*/, void* self, const char* /*module*/, const char* format, va_list arguments) {
    auto& message = static_cast<TiffReader*>(self)->message_;
    if (message[0] == '\0') std::vsnprintf(message.data(), message.size(), format, arguments);
    return 1;
  }

  static tmsize_t read(thandle_t handle, void* destination, tmsize_t wanted) {
    TiffReader& self = *static_cast<TiffReader*>(handle);
    if (self.position_ > self.bytes_.size()) return 0;
    const std::size_t count = self.bytes_.copy(static_cast<char*>(destination), wanted, self.position_);
    self.position_ += count;
    return static_cast<tmsize_t>(count);
  }

  static toff_t seek(thandle_t handle, toff_t offset, int origin) {
    TiffReader& self = *static_cast<TiffReader*>(handle);
    return self.position_ = offset + (origin == SEEK_SET   ? 0
                                      : origin == SEEK_CUR ? self.position_
                                                           : self.bytes_.size());
  }

  static int map(thandle_t handle, void** start, toff_t* size) {
    const std::string_view bytes = static_cast<TiffReader*>(handle)->bytes_;
    *start = const_cast<char*>(bytes.data());
    *size = bytes.size();
    return 1;
  }

  const InputFile& file_;
  std::string_view bytes_;
  toff_t position_ = 0;
  std::array<char, 200> message_{};
  std::unique_ptr<TIFF, void (*)(TIFF*)> tiff_{nullptr, TIFFClose};
};

Raster read_colors(const InputFile& file, const TiffReader& reader, int64_t height, int64_t width) {
  // libtiff would multiply the colors by their alpha, unless it is told that they already are.
  std::uint16_t count = 0;
  std::uint16_t* stored = nullptr;
  TIFFGetFieldDefaulted(reader.tiff(), TIFFTAG_EXTRASAMPLES, &count, &stored);
  const bool is_multiplied = count > 0 && stored[0] == EXTRASAMPLE_ASSOCALPHA;
  const std::vector<std::uint16_t> extras(count, EXTRASAMPLE_ASSOCALPHA);
  if (count > 0) reader.check(TIFFSetField(reader.tiff(), TIFFTAG_EXTRASAMPLES, count, extras.data()) != 0);

  const Tensor samples = blank_samples(file, {height, width, 4});
  const View pixels = view_of(samples);
  // Asking for the stored orientation leaves the rows as they are.
  reader.check(TIFFReadRGBAImageOriented(reader.tiff(), width, height, pixels.as<std::uint32_t>(),
                                         reader.field<std::uint16_t>(TIFFTAG_ORIENTATION, ORIENTATION_TOPLEFT),
                                         1) != 0);
  auto* pixel = pixels.as<std::uint8_t>();
  for (const std::uint8_t* end = pixel + samples.numel(); is_multiplied && pixel != end; pixel += 4) {
    for (int color = 0; color < 3 && pixel[3] > 0; ++color) pixel[color] = std::min(pixel[color] * 255 / pixel[3], 255);
  }
  return {samples};
}

/// Fills `samples` from the first channel of each strip or tile.
void read_blocks(const InputFile& file, const TiffReader& reader, const View& samples, int bits) {
  TIFF* tiff = reader.tiff();
  const int64_t height = samples.shape[0];
  const int64_t width = samples.shape[1];
  const bool is_tiled = TIFFIsTiled(tiff) != 0;
  const int64_t block_height = is_tiled ? reader.field<std::uint32_t>(TIFFTAG_TILELENGTH)
                                        : std::min<int64_t>(reader.field<std::uint32_t>(TIFFTAG_ROWSPERSTRIP), height);
  const int64_t block_width = is_tiled ? reader.field<std::uint32_t>(TIFFTAG_TILEWIDTH) : width;
  const int64_t channels = reader.field<std::uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE
                               ? 1
                               : reader.field<std::uint16_t>(TIFFTAG_SAMPLESPERPIXEL);
  if (channels > 4) file.refuse("it has {} channels; choose those that make a picture", channels);
  const int64_t size = size_of(samples.dtype);
  const Tensor buffer = blank_samples(file, {block_height, block_width, channels}, samples.dtype);
  char* block = view_of(buffer).as<char>();
  const int64_t row_bytes = ceil_div(block_width * channels * bits, 8);
  for (int64_t top = 0; top < height; top += block_height) {
    const int64_t rows = std::min(block_height, height - top);
    for (int64_t left = 0; left < width; left += block_width) {
      const int64_t columns = std::min(block_width, width - left);
      const tmsize_t count =
          is_tiled ? TIFFReadEncodedTile(tiff, TIFFComputeTile(tiff, left, top, 0, 0), block, block_height * row_bytes)
                   : TIFFReadEncodedStrip(tiff, TIFFComputeStrip(tiff, top, 0), block, rows * row_bytes);
      reader.check(count >= rows * row_bytes);
      for (int64_t row = 0; row < rows; ++row) {
        const char* from = block + row * row_bytes;
        auto* to = samples.as<std::uint8_t>() + ((top + row) * width + left) * size;
        if (bits < 8) {
          for (int64_t x = 0; x < columns; ++x) to[x] = packed_sample({from, from + row_bytes}, x * channels, bits);
        } else if (channels == 1) {
          std::memcpy(to, from, columns * size);
        } else {
          for (int64_t x = 0; x < columns; ++x) std::memcpy(to + x * size, from + x * channels * size, size);
        }
      }
    }
  }
}

Raster read_levels(const InputFile& file, const TiffReader& reader, int64_t height, int64_t width, int photometric) {
  const int bits = reader.field<std::uint16_t>(TIFFTAG_BITSPERSAMPLE);
  const int format = reader.field<std::uint16_t>(TIFFTAG_SAMPLEFORMAT);
  const bool is_real = format == SAMPLEFORMAT_IEEEFP;
  const bool is_signed = format == SAMPLEFORMAT_INT;
  const bool has_own_range = !is_real && !is_signed && bits <= 16;
  if (format > SAMPLEFORMAT_VOID || !std::has_single_bit(unsigned(bits)) || bits > (is_real ? 64 : 32) ||
      bits < (is_real     ? 16
              : is_signed ? 8
                          : 1) ||
      (!has_own_range && photometric != PHOTOMETRIC_MINISBLACK)) {
    file.refuse("TIFF with samples of {} bits in format {} is not supported", bits, format);
  }
  using enum DType;
  const DType dtype = is_real      ? (bits == 16   ? f16
                                      : bits == 32 ? f32
                                                   : f64)
                      : bits == 32 ? i32
                      : bits == 16 ? i16
                      : is_signed  ? i8
                                   : u8;
  const Tensor samples = blank_samples(file, {height, width, 1}, dtype);
  read_blocks(file, reader, view_of(samples), bits);
  if (is_real) return {samples.to(f64), 1};
  if (!has_own_range) return {(is_signed ? samples : samples.to(i64) & 0xFFFFFFFF).to(f64)};

  Raster raster{samples, (1 << bits) - 1};
  std::uint16_t* red = nullptr;
  std::uint16_t* green = nullptr;
  std::uint16_t* blue = nullptr;
  if (photometric == PHOTOMETRIC_PALETTE)
    reader.check(TIFFGetField(reader.tiff(), TIFFTAG_COLORMAP, &red, &green, &blue) != 0);
  for (int value = 0; value <= raster.white && photometric != PHOTOMETRIC_MINISBLACK; ++value) {
    const auto grey = static_cast<std::uint8_t>(255 - (value * 255 + raster.white / 2) / raster.white);
    const auto high = [value](const std::uint16_t* levels) { return static_cast<std::uint8_t>(levels[value] >> 8); };
    raster.palette.push_back(red != nullptr ? Color{high(red), high(green), high(blue)} : Color{grey, grey, grey});
  }
  return raster;
}

int orientation_of(const TiffReader& reader) {
  std::uint16_t orientation = 0;
  if (TIFFGetField(reader.tiff(), TIFFTAG_ORIENTATION, &orientation) != 0) return orientation;
  std::uint32_t size = 0;
  const char* xmp = nullptr;
  TIFFGetField(reader.tiff(), TIFFTAG_XMLPACKET, &size, &xmp);
  return orientation_in({}, {xmp, size});
}

}  // namespace

Raster decode_tiff(const InputFile& file, std::string_view bytes) {
  const TiffReader reader(file, bytes);
  const int64_t height = reader.field<std::uint32_t>(TIFFTAG_IMAGELENGTH);
  const int64_t width = reader.field<std::uint32_t>(TIFFTAG_IMAGEWIDTH);
  const bool has_colors = reader.field<std::uint16_t>(TIFFTAG_SAMPLESPERPIXEL) >= 3;
  const int photometric =
      reader.field<std::uint16_t>(TIFFTAG_PHOTOMETRIC, has_colors ? PHOTOMETRIC_RGB : PHOTOMETRIC_MINISBLACK);
  const bool has_levels = photometric == PHOTOMETRIC_MINISBLACK || photometric == PHOTOMETRIC_MINISWHITE ||
                          photometric == PHOTOMETRIC_PALETTE;
  Raster raster =
      has_levels ? read_levels(file, reader, height, width, photometric) : read_colors(file, reader, height, width);
  raster.orientation = orientation_of(reader);
  return raster;
}

}  // namespace spool::data
