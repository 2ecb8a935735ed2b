#pragma once

#include <vector>

#include "spool/grad_mode.h"
#include "spool/nn/parametrize.h"
#include "src/tensor/tensor_impl.h"

namespace spool::onnx {

/// While it lives, a module's parametrized tensors hold their values and pass for plain parameters, so that a file gets
/// those, and they are trained again once it is imported.
class MergedWeights {
 public:
  explicit MergedWeights(const nn::Module& module) : cached_(module), tensors_(cached_.tensors()) { mark(true); }
  ~MergedWeights() { mark(false); }
  MergedWeights(const MergedWeights&) = delete;
  MergedWeights& operator=(const MergedWeights&) = delete;

  const StateDict& tensors() const { return tensors_; }

 private:
  void mark(bool is_parameter) {
    for (const NamedTensor& each : tensors_) each.tensor.impl().is_parameter = is_parameter;
  }

  NoGrad unrecorded_;
  nn::CachedWeights cached_;
  StateDict tensors_;
};

}  // namespace spool::onnx
