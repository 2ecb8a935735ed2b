#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "spool/tensor.h"

// Changing how functions are differentiated, and finding out what went wrong.

#pragma GCC visibility push(default)
namespace spool {

/// An op with a gradient of your own. Both functions may use any op, or work on memory through `Tensor::data`.
/// Second derivatives and ONNX files see the ops inside.
class CustomOp {
 public:
  using Tensors = std::vector<Tensor>;

  /// What the gradient is computed from. An output that the loss does not depend on has a gradient of zeros. `grads`
  /// may be changed in place.
  struct Context {
    Tensors grads;
    Tensors inputs;
    Tensors outputs;
  };

  using Forward = std::function<Tensors(const Tensors& inputs)>;
  /// Gives a gradient for each input, in its shape, or an undefined tensor for none. It may read parameters that it
  /// has captured: `backward` yields none while a custom op is still ahead.
  using Gradient = std::function<Tensors(const Context& context)>;

  CustomOp(const std::string& name, Forward forward, Gradient gradient);

  /// `forward` runs under NoGrad, so only the inputs get gradients. Throws if it overwrites an input's activations.
  Tensors operator()(const Tensors& inputs) const;

 private:
  struct Definition;
  std::shared_ptr<const Definition> definition_;
};

/// Calls `function` but keeps none of its activations: backward calls it again, with the same random numbers and
/// precision, so what it refers to must live until then. Its writes in place to tensors from outside, such as running
/// statistics, happen only once. Backward throws if the second call computes with other ops, scalars or tensors, or
/// with a tensor that has been changed since the first call read it.
std::vector<Tensor> recompute_in_backward(
    const std::function<std::vector<Tensor>(const std::vector<Tensor>&)>& function, const std::vector<Tensor>& inputs);

inline Tensor recompute_in_backward(const std::function<Tensor(const Tensor&)>& function, const Tensor& input) {
  const auto several = [function](const std::vector<Tensor>& inputs) { return std::vector{function(inputs[0])}; };
  return recompute_in_backward(several, std::vector{input})[0];
}

class DispatchMode;

/// While it lives, the first op on this thread whose result holds a NaN throws an error with its name and its shapes,
/// forward or backward. Each result is read on the host, so this is slow.
class DetectNan {
 public:
  [[nodiscard]] DetectNan();
  ~DetectNan();
  DetectNan(const DetectNan&) = delete;
  DetectNan& operator=(const DetectNan&) = delete;

 private:
  std::unique_ptr<DispatchMode> mode_;
};

}  // namespace spool
#pragma GCC visibility pop
