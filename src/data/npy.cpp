#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>

#include "spool/data/readers.h"
#include "spool/ops/elementwise.h"
#include "spool/ops/reduction.h"
#include "src/base/pending_file.h"
#include "src/data/byte_order.h"
#include "src/state/input_file.h"

// A .npy file is a magic string, a version, the length of a header, that header as a Python dictionary, and the
// elements.

namespace spool::data {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::array<std::string_view, 10> kTypeNames{"b1", "u1", "i1", "i2", "i4", "i8", "f2", "bf", "f4", "f8"};

/// The text from a key's value to the end of the header.
std::string_view value_of(const InputFile& file, std::string_view header, std::string_view key) {
  const std::size_t start = header.find(fmt::format("'{}':", key));
  if (start == std::string_view::npos) file.refuse("its header has no '{}'", key);
  header.remove_prefix(start + key.size() + 3);
  return header.substr(std::min(header.find_first_not_of(' '), header.size()));
}

Shape read_shape(const InputFile& file, std::string_view text) {
  if (!text.starts_with('(') || text.find(')') == std::string_view::npos) file.refuse("its shape is not a tuple");
  Shape shape;
  // Python 2 wrote an L after each size.
  for (text.remove_prefix(1); text.remove_prefix(text.find_first_not_of(" ,L")), text[0] != ')';) {
    int64_t size = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
    if (error != std::errc() || shape.size() == kMaxRank)
      file.refuse("its shape is not a tuple of up to {} sizes", kMaxRank);
    shape.push_back(size);
    text.remove_prefix(end - text.data());
  }
  return shape;
}

/// The values of unsigned integers that have been read as signed ones.
Tensor from_unsigned(const InputFile& file, const Tensor& bits) {
  if (bits.dtype() == DType::i16) return bits.to(DType::i32) & 0xFFFF;
  if (bits.dtype() == DType::i32) return bits.to(DType::i64) & 0xFFFFFFFF;
  const int64_t lowest = bits.numel() > 0 ? min(bits).item<int64_t>() : 0;
  if (lowest < 0) file.refuse("it holds the uint64 {}, which is too large for i64", static_cast<std::uint64_t>(lowest));
  return bits;
}

}  // namespace

Tensor read_npy(const std::filesystem::path& path) {
  InputFile file("read_npy", path);
  const std::string start = file.read(kMagic.size() + 2);
  const char version = start[kMagic.size()];
  if (!start.starts_with(kMagic) || version < 1 || version > 3) {
    file.refuse("it is not a .npy file of version 1 to 3{}",
                start.starts_with("PK") ? "; unzip a .npz file first" : "");
  }
  std::uint64_t length = 0;
  for (int shift = 0; const unsigned char byte : file.read(version == 1 ? 2 : 4))
    length |= std::uint64_t{byte} << std::exchange(shift, shift + 8);
  const std::string header = file.read(length);

  std::string type(value_of(file, header, "descr").substr(0, 5));
  const bool is_wide_unsigned = type.ends_with("u2'") || type.ends_with("u4'") || type.ends_with("u8'");
  if (is_wide_unsigned && type.size() == 5) type[2] = 'i';
  const auto* known =
      type.size() == 5 && type[4] == '\'' ? std::ranges::find(kTypeNames, type.substr(2, 2)) : kTypeNames.end();
  if (known == kTypeNames.end() || *known == "bf") file.refuse("it holds {}, for which there is no dtype", type);
  const auto dtype = static_cast<DType>(known - kTypeNames.begin());

  const bool is_fortran = value_of(file, header, "fortran_order").starts_with("True");
  Shape shape = read_shape(file, value_of(file, header, "shape"));
  Axes order = all_axes(shape.size());
  if (is_fortran) {
    std::ranges::reverse(shape);
    std::ranges::reverse(order);
  }
  Tensor result = file.read_tensor(dtype, shape);
  if (type[1] == '>') swap_bytes(result);
  return (is_wide_unsigned ? from_unsigned(file, result) : result).permute(order);
}

void write_npy(const std::filesystem::path& path, const Tensor& tensor) {
  const DType dtype = tensor.dtype() == DType::bf16 ? DType::f32 : tensor.dtype();
  std::string header =
      fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{})}}", kTypeNames.at(static_cast<int>(dtype)),
                  fmt::join(tensor.shape().begin(), tensor.shape().end(), ", "), tensor.dim() == 1 ? "," : "");
  // The elements start at a multiple of 64.
  header.append(-(kMagic.size() + 4 + header.size() + 1) % 64, ' ') += '\n';
  PendingFile file("write_npy", path);
  file.write(std::string(kMagic) + '\1' + '\0' + static_cast<char>(header.size() & 0xFF) +
             static_cast<char>(header.size() >> 8) + header);
  file.write(HostBytes(tensor.to(dtype)).view());
  file.commit();
}

}  // namespace spool::data
