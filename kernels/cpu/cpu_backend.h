#pragma once

#include "src/runtime/backend.h"

namespace spool::cpu {

/// Each op family is defined in a file of its own.
class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(int index);

  std::string description() const override;
  Allocator& allocator() override { return allocator_; }
  void upload(const void* host, void* device, std::size_t bytes) override;
  void download(const void* device, void* host, std::size_t bytes) override;
  void synchronize() override {}

  void pointwise(const ProgramCall& call) override;
  void reduce(const ProgramCall& call, Reducer reducer, double scale) override;
  void iota(const View& out) override;
  void random(const View& seed, const View& offset, const View& out) override;
  void gather(const View& table, int axis, const View& index, const View& values) override;
  void scatter(const View& table, int axis, const View& index, const View& values, Reducer reducer) override;
  void cumsum(const View& input, const View& output) override;
  void sort(const View& keys, bool descending, const View& order) override;
  void matmul(const View& a, const View& b, const View& bias, const View& out) override;
  PreparedProduct prepare_product(int64_t rows, const View& right, bool with_bias) override;
  void convolve(const Convolution& convolution) override;
  PreparedConvolution prepare_convolution(const Convolution& like) override;
  void max_pool(const Window& window, const View& input, const View& output, const View& positions) override;
  void average_pool(const Window& window, const View& input, const View& output) override;
  void average_pool_backward(const Window& window, const View& output_grad, const View& input_grad) override;
  void cross_entropy(const CrossEntropy& problem, const View& losses, const View& counted) override;
  void cross_entropy_backward(const CrossEntropy& problem, const View& loss_grad, const View& logits_grad) override;
  void recur(const Recurrence& recurrence) override;
  void recur_backward(const Recurrence& recurrence, const RecurrenceGradients& gradients) override;

  /// Replay gains nothing here, but the further logical CPUs stand in for GPUs in this too.
  bool prefers_replay() const override { return index_ > 0; }
  std::function<void()> capture(std::vector<ReplayTask> tasks) override;

 private:
  int index_;
  Allocator allocator_;
};

}  // namespace spool::cpu
