#include "examples/support/image_sets.h"

#include <fmt/format.h>
#include <spool/spool.h>

#include <algorithm>
#include <stdexcept>

#include "examples/support/mnist.h"

namespace support {
namespace {

namespace fs = std::filesystem;
using namespace spool;

struct Augmentation {
  bool crops;
  bool flips;
};

data::Dataset<2> with_images(const data::Dataset<2>& samples, const auto& transform) {
  return samples.map(
      [transform](const Tensor& image, const Tensor& label) { return std::array{transform(image), label}; });
}

bool has_file(const fs::path& folder, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(fs::directory_iterator(folder), [&](const fs::directory_entry& entry) {
    const std::string name = entry.path().filename();
    return !entry.is_directory() && std::ranges::any_of(prefixes, [&](auto each) { return name.starts_with(each); });
  });
}

int side_for(const ImageSetOptions& options, int own) {
  return options.size > 0 ? options.size : std::max(own, options.smallest_size);
}

/// Images of one size that are all in memory.
struct InMemory {
  data::LabelledImages training;
  data::LabelledImages test;
  int64_t classes;
  double mean;
  double stddev;
};

InMemory read_cifar(const fs::path& folder) {
  if (fs::exists(folder / "train.bin") || fs::exists(folder / "test.bin")) {
    return {data::read_cifar({folder / "train.bin"}, {.classes = 100}),
            data::read_cifar({folder / "test.bin"}, {.classes = 100}), 100, 0.478, 0.268};
  }
  std::vector<fs::path> batches;
  for (int number = 1; number <= 5; ++number) batches.push_back(folder / fmt::format("data_batch_{}.bin", number));
  return {data::read_cifar(batches), data::read_cifar({folder / "test_batch.bin"}), 10, 0.473, 0.252};
}

/// Cropping shifts an image by up to an eighth of its side, as He et al. do for CIFAR.
ImageSet from_memory(const InMemory& all, const ImageSetOptions& options, Augmentation augment, Device device) {
  if (!options.validation_folder.empty())
    throw std::runtime_error(options.folder + ": has test images of its own, so --validation does not apply");
  const int64_t own = all.training.images.size(-1);
  const int64_t side = side_for(options, static_cast<int>(own));
  const bool needs_workers = augment.crops || side != own;
  const auto samples = [place = needs_workers ? Device::cpu() : device](const data::LabelledImages& split) {
    return data::tensors(split.images.to(place), split.labels.to(place));
  };
  ImageSet set{samples(all.training),
               samples(all.test),
               "test",
               all.classes,
               {all.training.images.size(1), side, side},
               all.mean,
               all.stddev,
               needs_workers};
  if (!needs_workers) return set;
  const auto resized = [=](const Tensor& image) { return side == own ? image : data::resize(image, side); };
  set.held_out = with_images(set.held_out, resized);
  set.training = with_images(set.training, [=](Tensor image) {
    if (augment.crops) image = data::random_crop(image, own, {.padding = own / 8});
    return resized(augment.flips ? data::random_flip(image) : image);
  });
  return set;
}

ImageSet from_subfolders(const ImageSetOptions& options, Augmentation augment) {
  const data::ImageFolder all(options.folder);
  // The model would learn to tell one split from another.
  const auto is_class = [&](const char* name) { return std::ranges::count(all.classes(), name) > 0; };
  if (is_class("train") && std::ranges::any_of(std::array{"val", "valid", "validation", "test"}, is_class))
    throw std::runtime_error(options.folder + ": its subfolders are splits; give them as --data and --validation");
  using Split = std::pair<data::Dataset<2>, data::Dataset<2>>;
  const auto [training, validation] =
      options.validation_folder.empty()
          ? data::random_split<2>(all, 0.8)
          : Split(all, data::ImageFolder(options.validation_folder, {.classes = all.classes()}));
  const int64_t side = side_for(options, options.folder_size);
  const auto centered = [=](const Tensor& image) {
    return data::center_crop(data::resize_shorter_side(image, side), side);
  };
  const auto augmented = [=](const Tensor& image) {
    if (!augment.crops) return centered(image);
    const Tensor part = data::random_resized_crop(image, side, {.scale = {0.4, 1}});
    return augment.flips ? data::random_flip(part) : part;
  };
  return {with_images(training, augmented),
          with_images(validation, centered),
          "validation",
          std::ssize(all.classes()),
          {3, side, side},
          0.449,
          0.226,
          true};
}

}  // namespace

ImageSet read_image_set(const ImageSetOptions& options, Device device) {
  const fs::path folder = options.folder;
  const auto augment_or = [&](const std::string& usual) {
    const std::string& name = options.augment == "auto" ? usual : options.augment;
    return Augmentation{.crops = name != "none", .flips = name == "crop-flip"};
  };
  // Of a folder that is missing or empty, MNIST's reader says how to get data.
  if (!fs::is_directory(folder) || fs::is_empty(folder) ||
      has_file(folder, {"train-images", "train-labels", "t10k-"})) {
    return from_memory({read_mnist(folder, "train"), read_mnist(folder, "t10k"), kMnistClasses, 0.286, 0.353}, options,
                       augment_or("none"), device);
  }
  if (fs::is_regular_file(folder / "data_batch_1") || fs::is_regular_file(folder / "train"))
    throw std::runtime_error(options.folder + ": has the Python version of CIFAR; get the binary version");
  if (has_file(folder, {"data_batch_", "test_batch", "train.bin", "test.bin"}))
    return from_memory(read_cifar(folder), options, augment_or("crop-flip"), device);
  return from_subfolders(options, augment_or("crop-flip"));
}

}  // namespace support
