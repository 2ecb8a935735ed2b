#include <algorithm>
#include <cstring>

#include "spool/data/readers.h"
#include "spool/ops/elementwise.h"
#include "spool/ops/rearranging.h"
#include "spool/ops/reduction.h"
#include "src/data/images/decoders.h"

namespace spool::data {
namespace {

using namespace std::string_view_literals;

Raster decode(InputFile& file) {
  const std::string bytes = file.read_rest();
  const Decoder decoder = decoder_for(bytes);
  if (bytes.empty()) file.refuse("it is empty");
  if (decoder == nullptr) file.refuse("it is not a {} file", kFormatNames);
  return decoder(file, bytes);
}

/// The color of each value that a sample can have: from the palette, or else its grey.
std::vector<Color> colors_of(const Raster& raster, std::size_t count) {
  std::vector<Color> colors = raster.palette;
  colors.resize(count);
  for (std::size_t value = 0; value < count && raster.palette.empty(); ++value)
    colors[value].fill(std::min<std::size_t>((value * 255 + raster.white / 2) / raster.white, 255));
  return colors;
}

template <class Sample>
Tensor looked_up(const InputFile& file, const Raster& raster) {
  const std::vector<Color> table = colors_of(raster, std::size_t{1} << (8 * sizeof(Sample)));
  const Color* colors = table.data();
  const Shape& shape = raster.samples.shape();
  const int64_t channels = shape[2];
  const bool is_plain = sizeof(Sample) == 1 && raster.white == 255;
  Tensor image = blank_samples(file, {shape[0], shape[1], 3});
  const auto* sample = view_of(raster.samples).as<Sample>();
  auto* pixel = view_of(image).as<Color>();
  for (const Color* end = pixel + shape[0] * shape[1]; pixel != end; ++pixel, sample += channels) {
    if (channels == 1) {
      *pixel = colors[*sample];
    } else if (is_plain) {
      std::memcpy(pixel, sample, sizeof(Color));
    } else {
      *pixel = {colors[sample[0]][0], colors[sample[1]][0], colors[sample[2]][0]};
    }
  }
  return image;
}

/// u8 [height, width, 3].
Tensor rgb_of(const InputFile& file, Raster raster) {
  if (raster.samples.dtype() == DType::f64) {
    const Tensor levels = raster.samples * (255.0 / raster.white);
    if (!all(logical_and(levels >= 0, levels <= 255)).item<bool>())
      file.refuse("its samples are not all from 0 (black) to {} (white); convert it to 8 or 16 bits", raster.white);
    raster = {round(levels).to(DType::u8)};
  }
  if (raster.samples.dtype() == DType::i16) return looked_up<std::uint16_t>(file, raster);
  return raster.samples.size(2) == 3 && raster.white == 255 ? raster.samples : looked_up<std::uint8_t>(file, raster);
}

/// Turns an image whose first axes are its height and width.
Tensor upright(const Tensor& image, int orientation) {
  if (orientation < 2 || orientation > 8) return image;
  const std::array<Axes, 4> flips{Axes{}, {1}, {0, 1}, {0}};
  return flip(orientation > 4 ? image.transpose(0, 1) : image, flips.at((orientation - 1) % 4));
}

}  // namespace

Decoder decoder_for(std::string_view start) {
  static constexpr std::pair<std::string_view, Decoder> kSignatures[]{
      {"\xFF\xD8", decode_jpeg}, {"\x89PNG", decode_png},  {"GIF8", decode_gif},     {"BM", decode_bmp},
      {"II*\0"sv, decode_tiff},  {"MM\0*"sv, decode_tiff}, {"II+\0"sv, decode_tiff}, {"MM\0+"sv, decode_tiff}};
  for (const auto& [signature, decoder] : kSignatures) {
    if (start.starts_with(signature)) return decoder;
  }
  if (start.size() >= kSignatureBytes && start.starts_with("RIFF") && start.substr(8, 4) == "WEBP") return decode_webp;
  const bool is_netpbm = start.size() > 2 && start[0] == 'P' && start[1] >= '1' && start[1] <= '6' &&
                         " \t\r\n#"sv.find(start[2]) != std::string_view::npos;
  return is_netpbm ? decode_netpbm : nullptr;
}

Tensor blank_samples(const InputFile& file, const Shape& shape, DType dtype, int64_t room) {
  constexpr int64_t kMostPixels = int64_t{1} << 28;
  const int64_t height = shape[0];
  const int64_t width = shape[1];
  if (height < 1 || width < 1) file.refuse("it has {} x {} pixels", width, height);
  if (height > kMostPixels / width)
    file.refuse("it has {} x {} pixels, and the limit is {} in all", width, height, kMostPixels);
  if (height * width > room) file.refuse("the file is cut short: it cannot hold {} x {} pixels", width, height);
  return blank("read_image", shape, dtype, Device::cpu());
}

Tensor read_image(const std::filesystem::path& path) {
  InputFile file("read_image", path);
  const Raster raster = decode(file);
  return upright(rgb_of(file, raster), raster.orientation).permute({2, 0, 1});
}

Tensor read_mask(const std::filesystem::path& path) {
  InputFile file("read_mask", path);
  const Raster raster = decode(file);
  const Tensor first = raster.samples.slice(2, 0, 1);
  if (raster.samples.size(2) > 1 && any(raster.samples.slice(2, 1, 3) != first).item<bool>())
    file.refuse("it holds colors, and not indices or grey levels; read it with read_image");
  if (first.dtype() == DType::f64 && !all(logical_and(first == floor(first), abs(first) <= 0x1p53)).item<bool>())
    file.refuse("its samples are not all whole numbers");
  const Tensor numbers = upright(first.squeeze(2), raster.orientation).to(DType::i64);
  return first.dtype() == DType::i16 ? numbers & 0xFFFF : numbers;
}

}  // namespace spool::data
