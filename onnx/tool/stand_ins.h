#pragma once

#include <spool/onnx.h>

#include <string>
#include <vector>

namespace spool::onnx::tool {

/// Made-up values for the inputs after those that are given. An open size is taken from `sizes`, each of which is
/// "AXIS=N" or "INPUT=AxBxC"; else from a given input with an axis of that name; else from a plain "N"; else it is 1.
std::vector<Tensor> stand_ins(const std::vector<ValueInfo>& inputs, const std::vector<Tensor>& given,
                              const std::vector<std::string>& sizes);

}  // namespace spool::onnx::tool
