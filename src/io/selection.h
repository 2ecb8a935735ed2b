#pragma once

#include <string>
#include <vector>

#include "spool/io.h"
#include "src/io/weights_file.h"

namespace spool {

/// The tensors of a file as the options pick, rename and transpose them. `own` is the state of the module that is to
/// take them, or empty. Errors start with `op`, which names the file too.
std::vector<StoredTensor> select_weights(const std::string& op, const WeightsFile& file, const StateDict& own,
                                         const LoadOptions& options);

/// Whether any of the patterns matches.
bool is_within_any(const std::string& name, const std::vector<std::string>& patterns);

}  // namespace spool
