#pragma once

#include <functional>

#include "tests/simulator/libraries/arrays.h"
#include "tests/simulator/libraries/cudnn_descriptors.h"

namespace spool::simulator {

/// A tensor of a graph, at the address that a variant pack gives it.
Array array_of(const Notes& tensor, const Notes& arguments);

/// Does the matmuls, pointwise operations, reductions and reshapes of a graph one after the other, in f32, as
/// they are documented. So a graph that cuDNN takes for attention shows here whether it is attention.
std::function<void()> fusion_of(const Notes& graph, const Notes& arguments, int device, bool is_defective);

}  // namespace spool::simulator
