#pragma once

#include <spool/data/readers.h>

#include <filesystem>
#include <string>

namespace support {

inline constexpr int kMnistClasses = 10;

/// Reads one split, "train" or "t10k", of a data set in MNIST's format: IDX files under their published names, gzipped
/// or not. An image is u8 [1, 28, 28]. Errors name the file and the cause.
spool::data::LabelledImages read_mnist(const std::filesystem::path& folder, const std::string& split);

}  // namespace support
