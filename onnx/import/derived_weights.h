#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "src/dispatch/op.h"

namespace spool::onnx::imported {

/// A node's weights in the form that Spool's op takes. Inference keeps that form, and so its packed copies too, until a
/// weight changes. Threads may use it at once.
class DerivedWeights {
 public:
  /// What `derive` gives, which must be new tensors that follow from `weights` alone. Any of them may be undefined.
  Tensors get(std::span<const Tensor> weights, const std::function<Tensors()>& derive);

 private:
  struct Source {
    std::weak_ptr<Storage> storage;
    std::uint64_t version;
    View view;
  };

  bool are_current(std::span<const Tensor> weights) const;

  std::mutex mutex_;
  std::vector<Source> sources_;
  Tensors derived_;
};

}  // namespace spool::onnx::imported
