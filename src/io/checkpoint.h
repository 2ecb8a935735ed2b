#pragma once

#include <string>

#include "src/io/weights_file.h"

namespace spool::detail {

/// Whether `save_checkpoint` wrote the file.
bool is_checkpoint(const WeightsFile& file);

/// What is wrong with a checkpoint's version or checksum, or "". It reads the tensors one at a time.
std::string checkpoint_fault(const WeightsFile& file);

}  // namespace spool::detail
