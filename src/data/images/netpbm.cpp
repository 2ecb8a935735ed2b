#include <algorithm>
#include <charconv>
#include <cstring>

#include "src/data/images/decoders.h"

// A Netpbm file is "P" and a digit, the width, the height, the value of white, and the samples. P1 to P3 have them as
// text and P4 to P6 as bytes, each in turn for bits, grey and RGB. For bits, white is left out, and 1 is black.

namespace spool::data {
namespace {

class Scanner {
 public:
  Scanner(const InputFile& file, std::string_view text) : file_(file), rest_(text) {}

  /// Reads a number from 0 to `most`, of at most so many digits.
  int64_t number(int64_t most, std::size_t digits = std::string_view::npos) {
    while (skip_to(rest_.find_first_not_of(" \t\r\n\v\f")), rest_.starts_with('#'))
      skip_to(rest_.find_first_of("\r\n"));
    if (rest_.empty()) file_.refuse("the file is cut short");
    int64_t value = 0;
    const std::string_view text = rest_.substr(0, digits);
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || value < 0 || value > most) file_.refuse("it lacks a number from 0 to {}", most);
    skip_to(end - rest_.data());
    return value;
  }

  /// What follows the one space that ends the header.
  std::string_view bytes() {
    if (rest_.starts_with('#')) skip_to(rest_.find_first_of("\r\n"));
    skip_to(1);
    return rest_;
  }

 private:
  void skip_to(std::size_t position) { rest_.remove_prefix(std::min(position, rest_.size())); }

  const InputFile& file_;
  std::string_view rest_;
};

template <class Read>
void fill(const Tensor& samples, Read read) {
  const auto fill_as = [&](auto* destination) {
    for (int64_t index = 0, count = samples.numel(); index < count; ++index) destination[index] = read(index);
  };
  if (samples.dtype() == DType::u8) return fill_as(view_of(samples).as<std::uint8_t>());
  fill_as(view_of(samples).as<std::uint16_t>());
}

}  // namespace

Raster decode_netpbm(const InputFile& file, std::string_view bytes) {
  const int kind = bytes[1] - '0';
  const bool is_text = kind <= 3;
  const bool has_bits = kind % 3 == 1;
  const int64_t channels = kind % 3 == 0 ? 3 : 1;
  Scanner scanner(file, bytes.substr(2));
  const int64_t width = scanner.number(INT32_MAX);
  const int64_t height = scanner.number(INT32_MAX);
  const int white = has_bits ? 1 : static_cast<int>(scanner.number(UINT16_MAX));
  if (white == 0) file.refuse("its value for white is 0");
  const DType dtype = white > 255 ? DType::i16 : DType::u8;
  const Tensor samples = blank_samples(file, {height, width, channels}, dtype, 8 * std::ssize(bytes));
  if (is_text) {
    fill(samples, [&](int64_t /*index*/) { return has_bits ? 1 - scanner.number(1, 1) : scanner.number(white); });
    return {samples, white};
  }

  const std::string_view stored = scanner.bytes();
  const int64_t row_bytes = has_bits ? ceil_div(width, 8) : width * channels * size_of(dtype);
  if (std::ssize(stored) < height * row_bytes) file.refuse("the file is cut short");
  if (has_bits) {
    fill(samples,
         [&](int64_t index) { return 1 - packed_sample(stored.substr(index / width * row_bytes), index % width, 1); });
  } else if (dtype == DType::i16) {
    fill(samples, [&](int64_t index) { return *number_at(stored, 2 * index, 2, false); });
  } else {
    std::memcpy(view_of(samples).data, stored.data(), samples.numel());
  }
  return {samples, white};
}

}  // namespace spool::data
