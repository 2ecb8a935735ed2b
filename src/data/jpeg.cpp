// clang-format off: each of these needs the one before.
#include <cstdio>
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include <array>
#include <csetjmp>

#include "spool/ops/elementwise.h"
#include "spool/ops/rearranging.h"
#include "src/data/image_formats.h"

namespace spool::data {
namespace {

class Decompressor {
 public:
  explicit Decompressor(const InputFile& file) : file_(file) {
    info.err = jpeg_std_error(&errors_);
    info.client_data = this;
    errors_.error_exit = give_up;
    // libjpeg only warns of data that ends early, and fills in grey. Its other warnings are of quirks that it can bear.
    errors_.emit_message = [](j_common_ptr common, int /*level*/) {
      const int code = common->err->msg_code;
      if (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC)
        give_up(common);
    };
  }

  ~Decompressor() { jpeg_destroy_decompress(&info); }
  Decompressor(const Decompressor&) = delete;
  Decompressor& operator=(const Decompressor&) = delete;

  /// Calls into libjpeg, which leaves by a jump on an error. So `body` must own nothing.
  template <class Body>
  void run(Body body) {
    if (setjmp(escape_) == 0) return body();  // NOLINT(modernize-avoid-setjmp-longjmp)
    std::array<char, JMSG_LENGTH_MAX> message{};
    errors_.format_message(reinterpret_cast<j_common_ptr>(&info), message.data());
    file_.refuse("{}", message.data());
  }

  jpeg_decompress_struct info{};

 private:
  static void give_up(j_common_ptr common) {
    std::longjmp(static_cast<Decompressor*>(common->client_data)->escape_, 1);
  }

  const InputFile& file_;
  jpeg_error_mgr errors_{};
  std::jmp_buf escape_{};
};

/// The orientation, from 1 to 8, in an EXIF segment: a TIFF header, and then a directory of 12-byte entries.
int exif_orientation(std::string_view segment) {
  constexpr std::size_t kOrientationTag = 0x0112;
  const std::string_view tiff = segment.substr(6);
  const auto number = [&](std::size_t at, std::size_t bytes) {
    std::size_t value = 0;
    for (std::size_t index = 0; index < bytes && at + bytes <= tiff.size(); ++index) {
      value = value << 8 | static_cast<unsigned char>(tiff[at + (tiff.starts_with("II") ? bytes - 1 - index : index)]);
    }
    return value;
  };
  const std::size_t directory = number(4, 4);
  for (std::size_t entry = 0; entry < number(directory, 2); ++entry) {
    const std::size_t at = directory + 2 + 12 * entry;
    if (number(at, 2) == kOrientationTag && number(at + 8, 2) <= 8) return static_cast<int>(number(at + 8, 2));
  }
  return 1;
}

Tensor upright(const Tensor& image, const jpeg_decompress_struct& info) {
  for (const jpeg_marker_struct* marker = info.marker_list; marker != nullptr; marker = marker->next) {
    const std::string_view segment(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (!segment.starts_with(std::string_view("Exif\0\0", 6))) continue;
    const int orientation = exif_orientation(segment);
    if (orientation <= 1) break;
    const std::array<Axes, 4> flips{Axes{}, {1}, {0, 1}, {0}};
    return flip(orientation > 4 ? image.transpose(0, 1) : image, flips.at((orientation - 1) % 4));
  }
  return image;
}

}  // namespace

Tensor decode_jpeg(const InputFile& file, std::string_view bytes) {
  Decompressor jpeg(file);
  jpeg_decompress_struct& info = jpeg.info;
  jpeg.run([&] {
    jpeg_create_decompress(&info);
    jpeg_mem_src(&info, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
    jpeg_save_markers(&info, JPEG_APP0 + 1, 0xFFFF);
    jpeg_read_header(&info, TRUE);
  });
  const bool has_inks = info.num_components == 4;
  info.out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
  Tensor image = blank_image(file, bytes, info.image_height, info.image_width, has_inks ? 4 : 3);
  const View pixels = view_of(image);
  jpeg.run([&] {
    jpeg_start_decompress(&info);
    while (info.output_scanline < info.output_height) {
      JSAMPROW row = pixels.as<JSAMPLE>() + info.output_scanline * pixels.strides[0];
      jpeg_read_scanlines(&info, &row, 1);
    }
  });
  if (has_inks) {
    // Adobe's files hold how much light each ink leaves; others, how much it takes.
    const Tensor light = (info.saw_Adobe_marker != 0 ? image : 255 - image).to(DType::f32);
    image = round(light.slice(2, 0, 3) * light.slice(2, 3) / 255).to(DType::u8);
  }
  return upright(image, info);
}

}  // namespace spool::data
