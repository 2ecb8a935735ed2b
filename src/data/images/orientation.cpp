#include "src/data/images/decoders.h"

namespace spool::data {
namespace {

/// EXIF data is a TIFF header and a directory, whose entries are a tag, a type, a count and a value in 12 bytes.
std::optional<std::uint32_t> exif_orientation(std::string_view exif) {
  constexpr std::string_view kPrefix("Exif\0\0", 6);
  constexpr std::uint32_t kOrientationTag = 0x0112;
  // The bytes of a value of each type that is an integer: BYTE, SHORT and LONG, and their signed forms.
  constexpr std::array<std::size_t, 10> kWidths{0, 1, 0, 2, 4, 0, 1, 0, 2, 4};
  while (exif.starts_with(kPrefix)) exif.remove_prefix(kPrefix.size());
  const auto number = [&](std::size_t at, std::size_t width) {
    return number_at(exif, at, width, exif.starts_with("II")).value_or(0);
  };
  const std::size_t directory = number(4, 4);
  for (std::size_t entry = 0; entry < number(directory, 2); ++entry) {
    const std::size_t at = directory + 2 + 12 * entry;
    const std::uint32_t type = number(at + 2, 2);
    if (number(at, 2) == kOrientationTag) return type < kWidths.size() ? number(at + 8, kWidths[type]) : 0;
  }
  return std::nullopt;
}

/// XMP has it as an attribute or as an element.
std::optional<std::uint32_t> xmp_orientation(std::string_view xmp) {
  for (const std::string_view key : {"tiff:Orientation=\"", "tiff:Orientation='", "tiff:Orientation>"}) {
    const std::size_t at = xmp.find(key);
    if (at != std::string_view::npos && at + key.size() < xmp.size()) return xmp[at + key.size()] - '0';
  }
  return std::nullopt;
}

}  // namespace

int orientation_in(std::string_view exif, std::string_view xmp) {
  const std::uint32_t orientation = exif_orientation(exif).value_or(xmp_orientation(xmp).value_or(1));
  return orientation >= 1 && orientation <= 8 ? static_cast<int>(orientation) : 1;
}

}  // namespace spool::data
