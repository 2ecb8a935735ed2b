#pragma once

#include "src/ir/staging.h"

namespace spool {

/// A convolution whose tensors are all dense, in one dtype and one memory order.
class StagedConvolution {
 public:
  StagedConvolution(Backend& backend, const Convolution& original, DType dtype, const Axes& order)
      : input_(stage(backend, original, original.input, dtype, order)),
        weight_(stage(backend, original, original.weight, dtype, order)),
        output_(stage(backend, original, original.output, dtype, order)),
        bias_(Staged::input(backend, original.bias, dtype, {0})),
        problem_{original.pass, original.window, input_.view(), weight_.view(), output_.view(), bias_.view()} {}

  const Convolution& problem() const { return problem_; }

  void write_back() const {
    if (problem_.pass == ConvolutionPass::output) return output_.write_back();
    (problem_.pass == ConvolutionPass::input ? input_ : weight_).write_back();
  }

 private:
  static Staged stage(Backend& backend, const Convolution& original, const View& view, DType dtype, const Axes& order) {
    return &view == &original.result() ? Staged::output(backend, view, dtype, order)
                                       : Staged::input(backend, view, dtype, order);
  }

  Staged input_;
  Staged weight_;
  Staged output_;
  Staged bias_;
  Convolution problem_;
};

}  // namespace spool
