#pragma once

#include "src/io/weights_file.h"

// The two formats of `torch.save`. Tensors keep their strides, and those that shared memory share it again.

namespace spool {

/// The format since PyTorch 1.6: a zip archive with the pickle as FOLDER/data.pkl and each storage as FOLDER/data/KEY.
WeightsFile open_torch_zip(std::string_view op, const std::filesystem::path& path);

/// The one before: pickles of a magic number, a version, facts about the machine, the data, and the storages' keys.
/// Each storage follows, after the number of its elements.
WeightsFile open_torch_legacy(std::string_view op, const std::filesystem::path& path);

}  // namespace spool
