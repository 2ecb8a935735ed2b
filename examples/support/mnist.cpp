#include "examples/support/mnist.h"

#include <fmt/format.h>
#include <spool/spool.h>

#include <stdexcept>

namespace support {
namespace {

namespace fs = std::filesystem;
using namespace spool;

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

Tensor read_items(const fs::path& path, Shape item) {
  Tensor items = data::read_idx(path);
  item.insert(0, items.dim() > 0 ? std::max<std::int64_t>(items.size(0), 1) : 1);
  if (items.shape() != item || items.dtype() != DType::u8) {
    reject(path, fmt::format("expected bytes of shape {}, but the file holds {} {}", to_string(item),
                             to_string(items.dtype()), to_string(items.shape())));
  }
  return items;
}

}  // namespace

data::LabelledImages read_mnist(const fs::path& folder, const std::string& split) {
  const fs::path images_path = find_file(folder, split + "-images", 3);
  const fs::path labels_path = find_file(folder, split + "-labels", 1);
  const Tensor images = read_items(images_path, {28, 28});
  const Tensor labels = read_items(labels_path, {});
  if (labels.size(0) != images.size(0)) {
    reject(labels_path,
           fmt::format("has {} labels, but {} has {} images", labels.size(0), images_path.string(), images.size(0)));
  }
  if (const auto largest = max(labels).item<int>(); largest >= kMnistClasses) {
    reject(labels_path, fmt::format("has the label {}, but there are {} classes", largest, kMnistClasses));
  }
  return {images.unsqueeze(1), labels.to(DType::i64)};
}

}  // namespace support
