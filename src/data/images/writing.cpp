#include <png.h>

#include <algorithm>
#include <cctype>

#include "spool/data/images.h"
#include "spool/ops/elementwise.h"
#include "src/core/error.h"
#include "src/core/pending_file.h"
#include "src/data/images/jpeg_session.h"
#include "src/io/host_bytes.h"

namespace spool::data {
namespace {

/// u8 [height, width, channels].
Tensor pixels_of(std::string_view op, const Tensor& image, int64_t longest_side) {
  const Tensor planes = detach(image.dim() == 2 ? image.unsqueeze(0) : image);
  if (planes.dim() != 3 || planes.size(0) > 4 || planes.numel() == 0) {
    fail(op, "needs [height, width] or [channels, height, width] with 1 to 4 channels, but got {}{}", image.shape(),
         image.dim() == 4 ? "; make_grid lays out a batch as one image" : "");
  }
  if (std::max(planes.size(1), planes.size(2)) > longest_side)
    fail(op, "a side of {} is longer than the format's {} pixels", image.shape(), longest_side);
  const Tensor pixels = planes.permute({1, 2, 0});
  if (pixels.dtype() == DType::u8) return pixels;
  if (!is_floating(pixels.dtype()) && pixels.dtype() != DType::boolean)
    fail(op, "needs u8, booleans, or reals from 0 to 1, but got {}", pixels.dtype());
  return round(clamp(nan_to_num(pixels.to(DType::f32)), 0, 1) * 255).to(DType::u8);
}

std::string png_file(std::string_view op, const Tensor& image) {
  constexpr std::array<png_uint_32, 4> kFormats{PNG_FORMAT_GRAY, PNG_FORMAT_GA, PNG_FORMAT_RGB, PNG_FORMAT_RGBA};
  const Tensor pixels = pixels_of(op, image, PNG_USER_WIDTH_MAX);
  const HostBytes rows(pixels);
  png_image png{};
  png.version = PNG_IMAGE_VERSION;
  png.height = pixels.size(0);
  png.width = pixels.size(1);
  png.format = kFormats.at(pixels.size(2) - 1);
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(png);
  std::string bytes(size, '\0');
  if (png_image_write_to_memory(&png, bytes.data(), &size, 0, rows.view().data(), 0, nullptr) == 0)
    fail(op, "{}", std::string_view(png.message));
  bytes.resize(size);
  return bytes;
}

/// Where libjpeg writes: a string that doubles whenever it is full.
struct JpegDestination : jpeg_destination_mgr {
  JpegDestination() : jpeg_destination_mgr{} {
    init_destination = [](j_compress_ptr info) { grow(info); };
    empty_output_buffer = grow;
    term_destination = [](j_compress_ptr /*info*/) {};
  }

  static boolean grow(j_compress_ptr info) {
    auto& self = static_cast<JpegDestination&>(*info->dest);
    const std::size_t used = self.bytes.size();
    self.free_in_buffer = std::max<std::size_t>(used, 4096);
    self.bytes.resize(used + self.free_in_buffer);
    self.next_output_byte = reinterpret_cast<JOCTET*>(self.bytes.data() + used);
    return TRUE;
  }

  std::string bytes;
};

std::string jpeg_file(std::string_view op, const Tensor& image, int quality) {
  if (quality < 1 || quality > 100) fail(op, "the quality must be from 1 to 100, but is {}", quality);
  const Tensor pixels = pixels_of(op, image, JPEG_MAX_DIMENSION);
  if (pixels.size(2) % 2 == 0) fail(op, "JPEG cannot hold the alpha channel of {}; write a PNG file", image.shape());
  const HostBytes rows(pixels);
  JpegDestination destination;
  JpegSession<jpeg_compress_struct> jpeg([op](const char* cause) { fail(op, "{}", cause); });
  jpeg_compress_struct& info = jpeg.info;
  jpeg.run([&] {
    jpeg_create_compress(&info);
    info.dest = &destination;
    info.image_height = pixels.size(0);
    info.image_width = pixels.size(1);
    info.input_components = static_cast<int>(pixels.size(2));
    info.in_color_space = pixels.size(2) == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(&info);
    jpeg_set_quality(&info, quality, TRUE);
    jpeg_start_compress(&info, TRUE);
    while (info.next_scanline < info.image_height) {
      const char* start = rows.view().data() + info.next_scanline * pixels.size(1) * pixels.size(2);
      auto* row = reinterpret_cast<JSAMPROW>(const_cast<char*>(start));
      jpeg_write_scanlines(&info, &row, 1);
    }
    jpeg_finish_compress(&info);
  });
  destination.bytes.resize(destination.bytes.size() - destination.free_in_buffer);
  return std::move(destination.bytes);
}

}  // namespace

std::string encode_png(const Tensor& image) { return png_file("encode_png", image); }

void write_image(const std::filesystem::path& path, const Tensor& image, const WriteImageOptions& options) {
  constexpr std::string_view kOp = "write_image";
  std::string extension = path.extension().string();
  std::ranges::transform(extension, extension.begin(), [](unsigned char each) { return std::tolower(each); });
  if (extension != ".png" && extension != ".jpg" && extension != ".jpeg")
    fail(kOp, "{}: the name must end in .png, .jpg or .jpeg", path.string());
  const std::string bytes = extension == ".png" ? png_file(kOp, image) : jpeg_file(kOp, image, options.quality);
  PendingFile file(kOp, path);
  file.write(bytes);
  file.commit();
}

}  // namespace spool::data
