#pragma once

#include "src/runtime/backend.h"

namespace spool::cuda {

/// Runs a generated kernel, a matmul, a convolution and an LSTM on both back ends. Throws, and names the part, if one
/// fails on the GPU or gives other results there.
void check_against_cpu(Backend& gpu, Backend& cpu);

}  // namespace spool::cuda
