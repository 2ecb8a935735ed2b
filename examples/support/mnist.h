#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "spool/tensor.h"

namespace support {

struct LabelledImages {
  static constexpr std::int64_t kSide = 28;
  static constexpr std::int64_t kClasses = 10;

  spool::Tensor images;  ///< [count, 1, 28, 28] of u8.
  spool::Tensor labels;  ///< [count] of i64.
};

/// Reads one split, "train" or "t10k", of a data set in MNIST's format: IDX files under their published names, gzipped
/// or not. Errors name the file and the cause.
LabelledImages read_mnist(const std::filesystem::path& folder, const std::string& split, spool::Device device);

}  // namespace support
