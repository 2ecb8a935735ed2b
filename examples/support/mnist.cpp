#include "examples/support/mnist.h"

#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <vector>

#include "spool/ops/creation.h"
#include "spool/ops/reduction.h"

namespace support {
namespace {

namespace fs = std::filesystem;
using std::int64_t;

[[noreturn]] void reject(const fs::path& path, const std::string& cause) {
  throw std::runtime_error(path.string() + ": " + cause);
}

/// Some unpackers turn "images-idx3-ubyte.gz" into "images.idx3-ubyte".
fs::path find_file(const fs::path& folder, const std::string& stem, int rank) {
  for (const char* pattern : {"{}-idx{}-ubyte.gz", "{}-idx{}-ubyte", "{}.idx{}-ubyte"}) {
    fs::path path = folder / fmt::format(fmt::runtime(pattern), stem, rank);
    if (fs::is_regular_file(path)) return path;
  }
  reject(folder / fmt::format("{}-idx{}-ubyte.gz", stem, rank),
         "no such file, packed or unpacked; `./dev train` fetches Fashion-MNIST");
}

/// Reads a file through zlib, which passes an unpacked one through as it is.
class Reader {
 public:
  explicit Reader(const fs::path& path) : path_(path), file_(gzopen(path.c_str(), "rb"), gzclose) {
    if (!file_) reject(path, std::strerror(errno));
  }

  /// Up to `count` bytes. Memory grows with what is there, not with what a header claims.
  std::vector<std::uint8_t> read(int64_t count) {
    constexpr int64_t kChunk = 1 << 20;
    std::vector<std::uint8_t> bytes;
    while (std::ssize(bytes) < count && gzeof(file_.get()) == 0) {
      const int64_t start = std::ssize(bytes);
      bytes.resize(std::min(count, start + kChunk));
      const int got = gzread(file_.get(), &bytes[start], bytes.size() - start);
      int status = Z_OK;
      const char* message = gzerror(file_.get(), &status);
      if (status == Z_BUF_ERROR) reject(path_, "the file is cut short: its gzip stream does not end");
      if (status != Z_OK) throw std::runtime_error(message);  // It starts with the path.
      bytes.resize(start + got);
    }
    return bytes;
  }

  int64_t read_big_endian() {
    const std::vector<std::uint8_t> bytes = read(4);
    if (bytes.size() < 4) reject(path_, "the file is cut short: it ends within its header");
    return int64_t{bytes[0]} << 24 | bytes[1] << 16 | bytes[2] << 8 | bytes[3];
  }

 private:
  fs::path path_;
  std::unique_ptr<gzFile_s, decltype(&gzclose)> file_;
};

/// Reads an IDX file of bytes, [count, item...].
spool::Tensor read_idx(const fs::path& path, const spool::Shape& item) {
  constexpr int64_t kUnsignedBytes = 0x800;
  Reader reader(path);
  const int rank = item.size() + 1;
  if (const int64_t magic = reader.read_big_endian(); magic != kUnsignedBytes + rank) {
    reject(path, fmt::format("not an IDX file of bytes in {} axes: it starts with {:#010x}", rank, magic));
  }
  spool::Shape shape;
  while (shape.size() < rank) shape.push_back(reader.read_big_endian());
  if (shape[0] == 0 || !std::equal(item.begin(), item.end(), shape.begin() + 1)) {
    reject(path, fmt::format("expected one or more items of shape {}, but the file holds {}", to_string(item),
                             to_string(shape)));
  }
  const std::vector<std::uint8_t> bytes = reader.read(shape.numel() + 1);
  if (std::ssize(bytes) < shape.numel()) {
    reject(path, fmt::format("the file is cut short: it has {} of the {} bytes of {}", bytes.size(), shape.numel(),
                             to_string(shape)));
  }
  if (std::ssize(bytes) > shape.numel()) reject(path, "the file has more data than its header's " + to_string(shape));
  return spool::tensor(bytes, shape);
}

}  // namespace

LabelledImages read_mnist(const fs::path& folder, const std::string& split, spool::Device device) {
  const fs::path images_path = find_file(folder, split + "-images", 3);
  const fs::path labels_path = find_file(folder, split + "-labels", 1);
  const spool::Tensor images = read_idx(images_path, {LabelledImages::kSide, LabelledImages::kSide});
  const spool::Tensor labels = read_idx(labels_path, {});
  if (labels.size(0) != images.size(0)) {
    reject(labels_path,
           fmt::format("has {} labels, but {} has {} images", labels.size(0), images_path.string(), images.size(0)));
  }
  if (const auto largest = max(labels).item<int64_t>(); largest >= LabelledImages::kClasses) {
    reject(labels_path, fmt::format("has the label {}, but there are {} classes", largest, LabelledImages::kClasses));
  }
  return {images.unsqueeze(1).to(device), labels.to(spool::DType::i64).to(device)};
}

}  // namespace support
