#include <fmt/ranges.h>

#include <charconv>

#include "spool/data/readers.h"
#include "spool/ops/elementwise.h"
#include "src/state/input_file.h"
#include "src/base/pending_file.h"
#include "src/data/byte_order.h"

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
  const bool is_wide_unsigned = type.ends_with("u2'") || type.ends_with("u4'");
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
  if (is_wide_unsigned)
    result = dtype == DType::i16 ? result.to(DType::i32) & 0xFFFF : result.to(DType::i64) & 0xFFFFFFFF;
  return result.permute(order);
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
