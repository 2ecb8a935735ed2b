#pragma once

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

}  // namespace spool
#pragma GCC visibility pop
