#pragma once

#include <functional>
#include <string>
#include <vector>

#include "spool/tensor.h"

#pragma GCC visibility push(default)
namespace spool {

struct NamedTensor {
  std::string name;  ///< Dotted, as in PyTorch: "layer1.0.conv1.weight".
  Tensor tensor;
};

/// What a module, an optimizer or a loader must remember to go on as it would have.
using StateDict = std::vector<NamedTensor>;

namespace detail {

/// What takes back each change of a load so far, should a later step fail.
using Undo = std::vector<std::function<void()>>;

}  // namespace detail

}  // namespace spool
#pragma GCC visibility pop
