#pragma once

#include <vector>

#include "src/dispatch/lazy_mode.h"

namespace spool::onnx {

/// Skips the kernels of one run of a model. Those that depend on no input, and are small, run after all if the model
/// reads a value on the host, as in `exp(scale).item<float>()`.
class DryRun final : public LazyMode {
 public:
  DryRun() = default;
  ~DryRun() override;
  DryRun(const DryRun&) = delete;
  DryRun& operator=(const DryRun&) = delete;

  bool defer(const Call& call, std::span<const Tensor> outputs) override;
  void flush() override;
  bool runs_kernels() const override { return false; }
  bool holds(const Storage& /*storage*/) const override { return false; }

  std::size_t kernel_count() const { return kernel_count_; }

 private:
  struct Kernel {
    const Op* op;
    Attributes attributes;
    Tensors operands;  ///< The inputs, then the outputs.
    std::size_t input_count;

    std::span<const Tensor> outputs() const { return std::span(operands).subspan(input_count); }
  };

  std::vector<Kernel> waiting_;
  std::size_t kernel_count_ = 0;
};

}  // namespace spool::onnx
