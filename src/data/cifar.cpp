#include "spool/data/readers.h"
#include "spool/ops/joining.h"
#include "spool/ops/reduction.h"
#include "src/state/input_file.h"

namespace spool::data {

// A record is its label, or a coarse and a fine one, and then the red, green and blue planes.
LabelledImages read_cifar(const std::vector<std::filesystem::path>& paths, const CifarOptions& options) {
  using std::int64_t;
  constexpr int64_t kSide = 32;
  const int classes = options.classes;
  if (paths.empty() || (classes != 10 && classes != 20 && classes != 100))
    fail("read_cifar", "needs a file, and 10, 20 or 100 classes");
  const int64_t label_bytes = classes == 10 ? 1 : 2;
  const int64_t record = label_bytes + 3 * kSide * kSide;
  std::vector<Tensor> images;
  std::vector<Tensor> labels;
  for (const std::filesystem::path& path : paths) {
    InputFile file("read_cifar", path);
    const auto size = static_cast<int64_t>(file.remaining());
    if (size == 0 || size % record != 0) {
      file.refuse("its {} bytes are not records of {}; it is cut short, or not the binary version for {} classes", size,
                  record, classes);
    }
    const Tensor records = file.read_tensor(DType::u8, {size / record, record});
    images.push_back(records.slice(1, label_bytes).reshape({-1, 3, kSide, kSide}));
    labels.push_back(records.select(1, classes == 100 ? 1 : 0).to(DType::i64));
    if (const auto largest = max(labels.back()).item<int>(); largest >= classes)
      file.refuse("it has the label {}, but there are {} classes", largest, classes);
  }
  return {cat(images), cat(labels)};
}

}  // namespace spool::data
