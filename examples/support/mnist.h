#pragma once

#include <spool/data/dataset.h>

#include <filesystem>
#include <string>

namespace support {

inline constexpr int kMnistClasses = 10;

/// Reads one split, "train" or "t10k", of a data set in MNIST's format: IDX files under their published names, gzipped
/// or not. A sample is u8 [1, 28, 28] and an i64 label, kept on the device. Errors name the file and the cause.
spool::data::Dataset<2> read_mnist(const std::filesystem::path& folder, const std::string& split, spool::Device device);

}  // namespace support
