#include <zlib.h>

#include <map>

#include "spool/data/readers.h"
#include "spool/ops/creation.h"
#include "src/data/byte_order.h"
#include "src/state/input_file.h"

namespace spool::data {
namespace {

/// Reads through zlib, which passes a file that is not gzipped through as it is.
class Unpacker {
 public:
  Unpacker(const InputFile& file, const std::filesystem::path& path)
      : file_(file), stream_(gzopen(path.c_str(), "rbe"), gzclose) {
    if (!stream_) file.refuse("it cannot be opened");
  }

  /// Up to `count` bytes. Memory grows with what is there, not with what a header claims.
  std::vector<std::uint8_t> read(std::uint64_t count) {
    constexpr std::uint64_t kChunk = 1 << 20;
    std::vector<std::uint8_t> bytes;
    while (bytes.size() < count && gzeof(stream_.get()) == 0) {
      const std::size_t start = bytes.size();
      bytes.resize(std::min(count, start + kChunk));
      const int got = gzread(stream_.get(), &bytes[start], bytes.size() - start);
      int status = Z_OK;
      gzerror(stream_.get(), &status);
      if (status == Z_BUF_ERROR) file_.refuse("the file is cut short: its gzip stream does not end");
      if (status != Z_OK) file_.refuse("its gzip stream is damaged");
      bytes.resize(start + got);
    }
    return bytes;
  }

  int64_t read_big_endian() {
    const std::vector<std::uint8_t> bytes = read(4);
    if (bytes.size() < 4) file_.refuse("the file is cut short: it ends within its header");
    return int64_t{bytes[0]} << 24 | bytes[1] << 16 | bytes[2] << 8 | bytes[3];
  }

 private:
  const InputFile& file_;
  std::unique_ptr<gzFile_s, decltype(&gzclose)> stream_;
};

}  // namespace

Tensor read_idx(const std::filesystem::path& path) {
  using enum DType;
  const std::map<int64_t, DType> types{{0x08, u8}, {0x09, i8}, {0x0B, i16}, {0x0C, i32}, {0x0D, f32}, {0x0E, f64}};
  const InputFile file("read_idx", path);
  Unpacker stream(file, path);
  const int64_t magic = stream.read_big_endian();
  if (!types.contains(magic >> 8) || (magic & 0xFF) > kMaxRank)
    file.refuse("not an IDX file of up to {} axes: it starts with {:#010x}", kMaxRank, magic);
  const DType dtype = types.at(magic >> 8);
  Shape shape;
  while (shape.size() < (magic & 0xFF)) shape.push_back(stream.read_big_endian());

  constexpr std::uint64_t kBestCompression = 1032;  // Of deflate.
  const std::uint64_t expected = file.bytes_of(dtype, shape);
  const std::vector<std::uint8_t> bytes =
      stream.read(expected / kBestCompression > file.remaining() ? 0 : expected + 1);
  if (bytes.size() < expected)
    file.refuse("the file is cut short: it lacks some of the {} bytes of {}", expected, shape);
  if (bytes.size() > expected) file.refuse("the file has more data than its header's {}", shape);
  Tensor result = from_host(bytes.data(), dtype, shape.numel(), shape);
  swap_bytes(result);
  return result;
}

}  // namespace spool::data
