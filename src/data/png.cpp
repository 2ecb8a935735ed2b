#include <png.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <vector>

#include "src/data/image_formats.h"

namespace spool::data {
namespace {

class Reader {
 public:
  Reader(const InputFile& file, std::string_view bytes) : file_(file), rest_(bytes) {
    const auto give_up = [](png_structp self, png_const_charp cause) {
      auto& message = static_cast<Reader*>(png_get_error_ptr(self))->message_;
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

  ~Reader() { png_destroy_read_struct(&png, &info, nullptr); }
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;

  /// Calls into libpng, which leaves by a jump on an error. So `body` must own nothing.
  template <class Body>
  void run(Body body) {
    if (setjmp(png_jmpbuf(png)) == 0) return body();
    file_.refuse("{}", message_.data());
  }

  png_structp png = nullptr;
  png_infop info = nullptr;

 private:
  const InputFile& file_;
  std::string_view rest_;
  std::array<char, 200> message_{};
};

}  // namespace

Tensor decode_png(const InputFile& file, std::string_view bytes) {
  Reader reader(file, bytes);
  png_structp png = reader.png;
  reader.run([&] { png_read_info(png, reader.info); });
  Tensor image =
      blank_image(file, bytes, png_get_image_height(png, reader.info), png_get_image_width(png, reader.info), 3);
  const View pixels = view_of(image);
  std::vector<png_bytep> rows;
  for (int64_t row = 0; row < image.size(0); ++row) rows.push_back(pixels.as<png_byte>() + row * pixels.strides[0]);
  reader.run([&] {
    png_set_expand(png);
    png_set_scale_16(png);
    png_set_strip_alpha(png);
    png_set_gray_to_rgb(png);
    png_read_image(png, rows.data());
  });
  return image;
}

}  // namespace spool::data
