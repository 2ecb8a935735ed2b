#pragma once

#include <fmt/ranges.h>
#include <spool/spool.h>

#include "examples/support/run.h"

// A folder of images, prepared as ImageNet models expect them.

namespace support {

/// From u8 pixels, or reals from 0 to 1.
inline spool::Tensor normalized(const spool::Tensor& images) {
  return spool::data::normalize(images, {0.485, 0.456, 0.406}, {0.229, 0.224, 0.225});
}

struct ImageData {
  std::vector<std::string> classes;
  spool::data::Loader<2> training;
  spool::data::Loader<2> validation;
};

struct ImageFolders {
  void add_flags(Run& run) {
    run.required_flag("--data", folder, "A folder with a subfolder of images for each class");
    run.flag("--validation", validation_folder, "Another such folder; by default a fifth of the first");
    run.flag("--size", size, "The side of the images that the model sees");
    run.flag("--batch", batch);
  }

  ImageData load(const Run& run) const {
    using namespace spool;
    const data::ImageFolder all(folder);
    auto [training, validation] = validation_folder.empty()
                                      ? data::random_split<2>(all, 0.8)
                                      : std::pair<data::Dataset<2>, data::Dataset<2>>(
                                            all, data::ImageFolder(validation_folder, {.classes = all.classes()}));
    run.announce(fmt::format("{} images of {}", training.size(), fmt::join(all.classes(), ", ")));

    const auto augmented = [side = size](const Tensor& image, const Tensor& label) {
      return std::array{normalized(data::random_flip(data::random_resized_crop(image, side, {.scale = {0.4, 1}}))),
                        label};
    };
    const auto centered = [side = size](const Tensor& image, const Tensor& label) {
      return std::array{normalized(data::center_crop(data::resize_shorter_side(image, side * 8 / 7), side)), label};
    };
    data::LoaderOptions options{
        .batch_size = batch, .num_workers = get_num_threads(), .device = run.device, .shard = distributed::shard()};
    data::Loader validating(validation.map(centered), options);
    options.shuffle = true;
    return {all.classes(), data::Loader(training.map(augmented), options), std::move(validating)};
  }

  spool::Tensor example(spool::Device device) const { return spool::zeros({1, 3, size, size}, {.device = device}); }

  std::string folder;
  std::string validation_folder;
  int size = 224;
  int batch = 32;
};

}  // namespace support
