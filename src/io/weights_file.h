#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "spool/state.h"

namespace spool {

/// A tensor in a file. Its bytes are read only when it is asked for, so one that is skipped costs nothing.
struct StoredTensor {
  std::string name;
  std::function<Tensor()> read;
};

/// The contents of a file in any format for weights. The file stays open while one of its entries lives.
struct WeightsFile {
  std::vector<StoredTensor> tensors;
  std::map<std::string, std::string> metadata = {};
  bool nests = false;  ///< It has dicts within a dict, as a checkpoint from `torch.save` does.
};

/// Tells the format from the first bytes. Here and in `read`, errors read "op: path: cause".
WeightsFile open_weights(std::string_view op, const std::filesystem::path& path);

StateDict read_all(const std::vector<StoredTensor>& tensors);

/// Why Spool cannot hold a stored tensor, as words to follow its name, or "".
std::string obstacle_to_reading(std::string_view dtype, bool knows_dtype, std::size_t rank);

}  // namespace spool
