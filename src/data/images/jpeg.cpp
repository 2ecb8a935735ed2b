#include "src/data/images/decoders.h"
#include "src/data/images/jpeg_session.h"

namespace spool::data {
namespace {

/// The first of the saved segments that starts so, or nothing.
std::string_view segment_of(const jpeg_decompress_struct& info, std::string_view start) {
  for (const jpeg_marker_struct* marker = info.marker_list; marker != nullptr; marker = marker->next) {
    const std::string_view segment(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (segment.starts_with(start)) return segment;
  }
  return {};
}

/// Overwrites the first three of four inks with RGB. Adobe's files hold how much light each ink leaves; others, how
/// much it takes.
void mix_inks(const Tensor& samples, bool holds_light) {
  const int flipped = holds_light ? 0 : 255;
  auto* pixel = view_of(samples).as<std::uint8_t>();
  for (const std::uint8_t* end = pixel + samples.numel(); pixel != end; pixel += 4) {
    for (int ink = 0; ink < 3; ++ink) pixel[ink] = ((pixel[ink] ^ flipped) * (pixel[3] ^ flipped) + 127) / 255;
  }
}

}  // namespace

Raster decode_jpeg(const InputFile& file, std::string_view bytes) {
  JpegSession<jpeg_decompress_struct> jpeg([&](const char* cause) { file.refuse("{}", cause); });
  jpeg_decompress_struct& info = jpeg.info;
  jpeg.run([&] {
    jpeg_create_decompress(&info);
    jpeg_mem_src(&info, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
    jpeg_save_markers(&info, JPEG_APP0 + 1, 0xFFFF);
    jpeg_read_header(&info, TRUE);
  });
  const bool has_inks = info.num_components == 4;
  info.out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
  const Tensor samples = blank_samples(file, {info.image_height, info.image_width, has_inks ? 4 : 3}, DType::u8,
                                       std::ssize(bytes) * kMostPixelsPerByte);
  const View pixels = view_of(samples);
  jpeg.run([&] {
    jpeg_start_decompress(&info);
    while (info.output_scanline < info.output_height) {
      JSAMPROW row = pixels.as<JSAMPLE>() + info.output_scanline * pixels.strides[0];
      jpeg_read_scanlines(&info, &row, 1);
    }
  });
  if (has_inks) mix_inks(samples, info.saw_Adobe_marker != 0);
  return {.samples = samples,
          .orientation = orientation_in(segment_of(info, "Exif"), segment_of(info, "http://ns.adobe.com/xap/1.0/"))};
}

}  // namespace spool::data
