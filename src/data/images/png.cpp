#include <png.h>

#include <array>
#include <charconv>
#include <cstdio>
#include <cstring>
#include <span>

#include "src/data/images/decoders.h"

namespace spool::data {
namespace {

class PngReader {
 public:
  PngReader(const InputFile& file, std::string_view bytes) : file_(file), rest_(bytes) {
    const auto give_up = [](png_structp self, png_const_charp cause) {
      auto& message = static_cast<PngReader*>(png_get_error_ptr(self))->message_;
      std::snprintf(message.data(), message.size(), "%s", cause);
      png_longjmp(self, 1);
    };
    png = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, give_up, [](png_structp, png_const_charp) {});
    if (png == nullptr) file.refuse("libpng could not start");
    info = png_create_info_struct(png);
    png_set_read_fn(png, &rest_, [](png_structp self, png_bytep destination, std::size_t count) {
      auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(self));
      if (count > rest.size()) png_error(self, "the file is cut short");
      std::memcpy(destination, rest.data(), count);
      rest.remove_prefix(count);
    });
  }

  ~PngReader() { png_destroy_read_struct(&png, &info, nullptr); }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;

  /// Calls into libpng, which leaves by a jump on an error. So `body` must own nothing.
  template <class Body>
  bool succeeds(Body body) {
    if (setjmp(png_jmpbuf(png)) != 0) return false;
    body();
    return true;
  }

  template <class Body>
  void run(Body body) {
    if (!succeeds(body)) file_.refuse("{}", message_.data());
  }

  png_structp png = nullptr;
  png_infop info = nullptr;

 private:
  const InputFile& file_;
  std::string_view rest_;
  std::array<char, 200> message_{};
};

std::string_view text_of(const PngReader& reader, std::string_view key) {
  png_textp texts = nullptr;
  const int count = png_get_text(reader.png, reader.info, &texts, nullptr);
  for (const png_text& each : std::span(texts, count)) {
    if (each.key == key && each.text != nullptr) return each.text;
  }
  return {};
}

/// From its own chunk, or else from ImageMagick's text: three lines of heading, and then lines of hexadecimal digits.
std::string exif_of(const PngReader& reader) {
  png_uint_32 size = 0;
  png_bytep chunk = nullptr;
  if (png_get_eXIf_1(reader.png, reader.info, &size, &chunk) != 0) return {chunk, chunk + size};
  std::string_view text = text_of(reader, "Raw profile type exif");
  for (int line = 0; line < 3; ++line) text.remove_prefix(text.find('\n') + 1);
  std::string exif;
  for (std::uint8_t byte = 0; text.size() >= 2; text.remove_prefix(text[0] == '\n' ? 1 : 2)) {
    const std::string_view pair = text.substr(0, 2);
    if (std::from_chars(pair.data(), pair.data() + pair.size(), byte, 16).ec == std::errc())
      exif += static_cast<char>(byte);
  }
  return exif;
}

std::vector<Color> palette_of(const PngReader& reader) {
  png_colorp colors = nullptr;
  int count = 0;
  png_get_PLTE(reader.png, reader.info, &colors, &count);
  std::vector<Color> palette;
  for (const png_color& each : std::span(colors, count)) palette.push_back({each.red, each.green, each.blue});
  return palette;
}

}  // namespace

Raster decode_png(const InputFile& file, std::string_view bytes) {
  PngReader reader(file, bytes);
  png_structp png = reader.png;
  reader.run([&] {
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);  // Spool's limit is on the area, and not on a side.
    png_read_info(png, reader.info);
  });
  const int bits = png_get_bit_depth(png, reader.info);
  const int channels = png_get_channels(png, reader.info) < 3 ? 1 : 3;
  Raster raster{
      blank_samples(file, {png_get_image_height(png, reader.info), png_get_image_width(png, reader.info), channels},
                    bits == 16 ? DType::i16 : DType::u8, std::ssize(bytes) * kMostPixelsPerByte),
      (1 << bits) - 1};
  if (png_get_color_type(png, reader.info) == PNG_COLOR_TYPE_PALETTE) raster.palette = palette_of(reader);
  const View pixels = view_of(raster.samples);
  reader.run([&] {
    png_set_packing(png);
    png_set_swap(png);
    png_set_strip_alpha(png);
    for (int passes = png_set_interlace_handling(png); passes > 0; --passes) {
      for (int64_t row = 0; row < pixels.shape[0]; ++row)
        png_read_row(png, pixels.as<png_byte>() + row * pixels.strides[0] * size_of(pixels.dtype), nullptr);
    }
  });
  // An orientation may follow the pixels. Damage there does not spoil them.
  reader.succeeds([&] { png_read_end(png, reader.info); });
  raster.orientation = orientation_in(exif_of(reader), text_of(reader, "XML:com.adobe.xmp"));
  return raster;
}

}  // namespace spool::data
