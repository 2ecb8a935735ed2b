#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "src/io/weights_file.h"

// The safetensors format: the length of a JSON header as 8 little-endian bytes, the header, and the tensors' bytes.

namespace spool {

struct TensorFile {
  StateDict tensors;  ///< In the order of their bytes.
  std::map<std::string, std::string> metadata = {};
};

/// Reads and checks the header. A tensor that Spool cannot hold throws only when it is read.
WeightsFile open_safetensors(std::string_view op, const std::filesystem::path& path);

TensorFile read_safetensors(std::string_view op, const std::filesystem::path& path);
void write_safetensors(std::string_view op, const std::filesystem::path& path, const TensorFile& contents);

}  // namespace spool
