#include <algorithm>
#include <bit>
#include <cstring>

#include "src/data/images/decoders.h"

// A BMP file is 14 bytes that say where the pixels start, a header whose size tells its version, a palette, and the
// rows. They go from the bottom up unless the height is negative, and each is padded to a multiple of four bytes.

namespace spool::data {
namespace {

enum Compression : std::uint8_t { kNone = 0, kRunsOf8Bits = 1, kRunsOf4Bits = 2, kMasks = 3, kMasksWithAlpha = 6 };

class Bitmap {
 public:
  Bitmap(const InputFile& file, std::string_view bytes) : file_(file), bytes_(bytes) {
    const std::size_t header_size = number(14, 4);
    const bool is_oldest = header_size == 12;
    if (!is_oldest && (header_size < 40 || header_size > 124)) file.refuse("its BMP header has {} bytes", header_size);
    width_ = is_oldest ? int64_t{number(18, 2)} : static_cast<std::int32_t>(number(18, 4));
    height_ = is_oldest ? int64_t{number(20, 2)} : static_cast<std::int32_t>(number(22, 4));
    bits_ = static_cast<int>(number(is_oldest ? 24 : 28, 2));
    compression_ = is_oldest ? 0 : number(30, 4);
    start_ = number(10, 4);
    const bool is_known =
        has_runs()    ? bits_ == (compression_ == kRunsOf8Bits ? 8 : 4)
        : has_masks() ? bits_ == 16 || bits_ == 24 || bits_ == 32
                      : compression_ == kNone && (bits_ == 24 || (bits_ <= 32 && std::has_single_bit(unsigned(bits_))));
    if (!is_known) file.refuse("BMP with {} bits for a pixel and compression {} is not supported", bits_, compression_);
    if (bits_ <= 8) read_palette(14 + header_size, is_oldest ? 3 : 4, is_oldest ? 0 : number(46, 4));
    raster_.samples = blank_samples(file, {std::abs(height_), width_, bits_ <= 8 ? 1 : 3}, DType::u8,
                                    std::ssize(bytes) * (has_runs() ? kMostPixelsPerByte : 8));
    pixels_ = view_of(raster_.samples);
  }

  Raster decode() {
    has_runs() ? read_runs() : read_rows();
    return raster_;
  }

 private:
  bool has_runs() const { return compression_ == kRunsOf8Bits || compression_ == kRunsOf4Bits; }
  bool has_masks() const { return compression_ == kMasks || compression_ == kMasksWithAlpha; }

  std::string_view stretch(std::size_t at, std::size_t count) const {
    if (at > bytes_.size() || count > bytes_.size() - at) file_.refuse("the file is cut short");
    return bytes_.substr(at, count);
  }

  std::uint32_t number(std::size_t at, std::size_t width) const {
    return *number_at(stretch(at, width), 0, width, true);
  }

  /// Where the row that is stored at this position goes.
  std::uint8_t* row(int64_t position) const {
    return pixels_.as<std::uint8_t>() + (height_ < 0 ? position : height_ - 1 - position) * pixels_.strides[0];
  }

  void read_palette(std::size_t at, std::size_t entry_bytes, std::size_t count) {
    if (count == 0 || count > 256) count = std::size_t{1} << bits_;
    // Some programs leave the palette out of the pixels' offset.
    if (start_ <= at) start_ = at + count * entry_bytes;
    for (; count > 0 && at + entry_bytes <= start_; --count, at += entry_bytes)
      raster_.palette.push_back({Color::value_type(number(at + 2, 1)), Color::value_type(number(at + 1, 1)),
                                 Color::value_type(number(at, 1))});
  }

  void read_rows() const {
    using Masks = std::array<std::uint32_t, 3>;
    constexpr Masks kWholeBytes{0xFF0000, 0xFF00, 0xFF};
    Masks masks = has_masks() ? Masks{number(54, 4), number(58, 4), number(62, 4)} : Masks{};
    if (masks == Masks{}) masks = bits_ == 16 ? Masks{0x7C00, 0x3E0, 0x1F} : kWholeBytes;
    const int64_t step = bits_ / 8;
    const int64_t width = width_;
    for (int64_t position = 0; position < std::abs(height_); ++position) {
      const std::string_view stored =
          stretch(start_ + position * ceil_div(width * bits_, 32) * 4, ceil_div(width * bits_, 8));
      std::uint8_t* samples = row(position);
      if (bits_ == 8) {
        std::memcpy(samples, stored.data(), width);
      } else if (bits_ < 8) {
        for (int64_t x = 0; x < width; ++x) samples[x] = packed_sample(stored, x, bits_);
      } else if (bits_ >= 24 && masks == kWholeBytes) {
        for (int64_t x = 0; x < width; ++x)
          std::reverse_copy(&stored[x * step], &stored[x * step] + 3, samples + 3 * x);
      } else {
        for (int64_t x = 0; x < width; ++x) {
          const std::uint64_t pixel = *number_at(stored, x * step, step, true);
          for (const std::uint32_t mask : masks) *samples++ = mask == 0 ? 0 : (pixel & mask) * 255 / mask;
        }
      }
    }
  }

  /// Pairs of bytes: a count and what to repeat, or 0 and a command. Pixels that are passed over have index 0.
  void read_runs() const {
    enum Command : std::uint8_t { kEndOfRow, kEndOfImage, kMove };  // Any other is a count of pixels that follow.
    std::memset(pixels_.data, 0, pixels_.dense_bytes());
    const int64_t rows = std::abs(height_);
    int64_t x = 0;
    int64_t y = 0;
    const auto put = [&](std::string_view stored, int64_t count, int64_t period) {
      for (int64_t index = 0; index < count && x < width_; ++index)
        row(y)[x++] = packed_sample(stored, index % period, bits_);
    };
    for (std::size_t at = start_; y < rows - 1 || (y < rows && x < width_); at += 2) {
      const int64_t count = number(at, 1);
      const int64_t command = number(at + 1, 1);
      if (count > 0) {
        put(stretch(at + 1, 1), count, 8 / bits_);
      } else if (command == kEndOfRow) {
        x = 0;
        ++y;
      } else if (command == kEndOfImage) {
        return;
      } else if (command == kMove) {
        x += number(at + 2, 1);
        y += number(at + 3, 1);
        at += 2;
      } else {
        put(stretch(at + 2, ceil_div(command * bits_, 8)), command, command);
        at += ceil_div(command * bits_, 16) * 2;
      }
    }
  }

  const InputFile& file_;
  std::string_view bytes_;
  int64_t width_ = 0;
  int64_t height_ = 0;
  int bits_ = 0;
  std::uint32_t compression_ = kNone;
  std::size_t start_ = 0;
  Raster raster_;
  View pixels_;
};

}  // namespace

Raster decode_bmp(const InputFile& file, std::string_view bytes) { return Bitmap(file, bytes).decode(); }

}  // namespace spool::data
