#pragma once

#include <memory>

#include "src/runtime/backend.h"

namespace spool::cuda {

/// The device must be the current one.
std::unique_ptr<Backend> make_backend(int device, const Settings& settings);

}  // namespace spool::cuda
