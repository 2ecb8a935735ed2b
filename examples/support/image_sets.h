#pragma once

#include <spool/data/dataset.h>

#include <cstdint>
#include <string>

namespace support {

struct ImageSetOptions {
  std::string folder = {};  ///< With MNIST's four files, CIFAR's binary files, or a subfolder for each class.
  std::string validation_folder = {};  ///< For subfolders of images; by default a fifth of them is held out.
  std::string augment = "auto";  ///< "crop", "crop-flip" or "none"; "auto" is "none" for MNIST, and else "crop-flip".
  int size = 0;                  ///< The side of the images, or 0 for their own.
  int smallest_size = 0;         ///< If `size` is 0, smaller images are enlarged to this.
  int folder_size = 224;         ///< What counts as the own size of subfolders of images.
};

/// Labelled images to train a classifier on. A sample is u8 [channels, size, size] and an i64 label.
struct ImageSet {
  spool::data::Dataset<2> training;
  spool::data::Dataset<2> held_out;
  std::string held_out_name;  ///< "test" or "validation".
  std::int64_t classes;
  spool::Shape shape;  ///< Of one image.
  double mean;         ///< Of pixels from 0 to 1, in such data.
  double stddev;
  bool needs_workers = false;  ///< Samples are worked on as they are read. If not, they lie ready on the device.
};

/// Errors name the file and the cause.
ImageSet read_image_set(const ImageSetOptions& options, spool::Device device);

}  // namespace support
