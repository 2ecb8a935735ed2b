#include "kernels/cuda/cuda_backend.h"

#include <fmt/ranges.h>

#include <cstdlib>

#include "kernels/common/doubling_sum.h"
#include "kernels/common/staged_convolution.h"
#include "kernels/common/stepwise.h"
#include "kernels/cuda/capture.h"
#include "kernels/cuda/context.h"
#include "kernels/cuda/cublas.h"
#include "kernels/cuda/cudnn/convolutions.h"
#include "kernels/cuda/cudnn/rnn.h"
#include "kernels/cuda/uploads.h"

namespace spool::cuda {
namespace {

class CudaBackend final : public Backend {
 public:
  CudaBackend(int device, const Settings& settings)
      : settings_(settings),
        context_(device),
        uploads_(context_),
        cublas_(context_),
        cudnn_(context_),
        convolutions_(*this, context_, cudnn_, settings),
        layers_(*this, context_, cudnn_, settings) {}

  std::string description() const override {
    const cudaDeviceProp& properties = context_.properties();
    return fmt::format("{} (sm_{}{}, {} MiB), CUDA {}.{}, cuDNN {}.{}", properties.name, properties.major,
                       properties.minor, properties.totalGlobalMem >> 20, CUDART_VERSION / 1000,
                       CUDART_VERSION % 1000 / 10, cudnnGetVersion() / 10000, cudnnGetVersion() % 10000 / 100);
  }

  std::string hardware_id() const override {
    return fmt::format("{:02x}",
                       fmt::join(std::bit_cast<std::array<std::uint8_t, 16>>(context_.properties().uuid), ""));
  }

  bool can_reach(const void* address) const override {
    const OnDevice current(context_.device());
    cudaPointerAttributes attributes{};
    check(cudaPointerGetAttributes(&attributes, address));
    if (attributes.type == cudaMemoryTypeUnregistered) return context_.properties().pageableMemoryAccess != 0;
    return attributes.type != cudaMemoryTypeDevice || attributes.device == context_.device();
  }

  Allocator& allocator() override { return context_.allocator(); }
  void synchronize() override { context_.synchronize(); }
  void wait() noexcept override { context_.wait(); }
  void* native_stream() override { return context_.stream(); }

  void upload(const void* host, void* device, std::size_t bytes) override { uploads_.copy(host, device, bytes); }

  void download(const void* device, void* host, std::size_t bytes) override {
    context_.read(device, host, bytes);
    context_.synchronize();
  }

  void pointwise(const ProgramCall& call) override {
    if (call.shape.numel() > 0) context_.launch(pointwise_launch(call));
  }

  void pointwise_batch(std::span<const ProgramCall> calls) override {
    for (const KernelLaunch& launch : pointwise_batch_launches(calls)) context_.launch(launch);
  }

  void reduce(const ProgramCall& call, Reducer reducer, double scale) override {
    Buffer partials;
    const auto make_scratch = [&](std::size_t bytes) { return (partials = Buffer(allocator(), bytes)).data(); };
    const int multiprocessors = context_.properties().multiProcessorCount;
    context_.launch(reduce_launch(call, reducer, scale, {multiprocessors, context_.counters(), make_scratch}));
  }

  void iota(const View& out) override { context_.launch(iota_launch(out)); }

  void random(const View& seed, const View& offset, const View& out) override {
    context_.launch(random_launch(seed, offset, out));
  }

  void gather(const View& table, int axis, const View& index, const View& values) override {
    context_.launch(gather_launch(table, axis, index, values));
  }

  void scatter(const View& table, int axis, const View& index, const View& values, Reducer reducer) override {
    context_.launch(scatter_launch(table, axis, index, values, reducer, settings_.is_deterministic()));
  }

  void cumsum(const View& input, const View& output) override { cumsum_by_doubling(*this, input, output); }

  void sort(const View& keys, bool descending, const View& order) override {
    const Scratch all(*this, DType::i64, keys.shape);
    const Scratch spare(*this, DType::i64, keys.shape);
    for (const KernelLaunch& launch : sort_launches(keys, descending, all.view(), spare.view()))
      context_.launch(launch);
    copy(all.view().narrow(1, 0, order.shape[1]), order);
  }

  void matmul(const View& a, const View& b, const View& bias, const View& out) override {
    const DType dtype = library_dtype(out.dtype);
    const Matrix left(*this, a, dtype);
    const Matrix right(*this, b, dtype);
    const Staged result = Staged::output(*this, out, dtype, all_axes(out.shape.size()));
    const bool tf32 = settings_.tf32_mode() == Tf32Mode::all;
    if (!cublas_.multiply(left, right, bias, result.view(), false, tf32)) {
      copy(bias, result.view());
      cublas_.multiply(left, right, {}, result.view(), true, tf32);
    }
    result.write_back();
  }

  PreparedProduct prepare_product(int64_t /*rows*/, const View& right, bool /*with_bias*/) override {
    const auto ready = std::make_shared<Matrix>(*this, right, library_dtype(right.dtype));
    return
        [this, ready](const View& left, const View& bias, const View& out) { matmul(left, ready->view(), bias, out); };
  }

  void convolve(const Convolution& convolution) override {
    // cuDNN's f64 engines are channels-first.
    const DType dtype = library_dtype(convolution.input.dtype);
    const StagedConvolution staged(*this, convolution, dtype, dtype == DType::f64 ? all_axes(4) : channels_last());
    convolutions_.convolve(staged.problem());
    staged.write_back();
    if (convolution.bias.present()) {
      map(Program::of(Formula::add),
          {convolution.output, convolution.bias.unsqueeze(1).unsqueeze(2), convolution.output});
    }
  }

  void max_pool(const Window& window, const View& input, const View& output, const View& positions) override {
    pool("max", window, input, output, positions);
  }

  void average_pool(const Window& window, const View& input, const View& output) override {
    pool("average", window, input, output, {});
  }

  void average_pool_backward(const Window& window, const View& output_grad, const View& input_grad) override {
    pool("average_backward", window, output_grad, input_grad, {});
  }

  void cross_entropy(const CrossEntropy& problem, const View& losses, const View& counted) override {
    context_.launch(cross_entropy_launch("forward", problem, losses, counted));
  }

  void cross_entropy_backward(const CrossEntropy& problem, const View& loss_grad, const View& logits_grad) override {
    context_.launch(cross_entropy_launch("backward", problem, loss_grad, logits_grad));
  }

  void recur(const Recurrence& recurrence) override { recur_stepwise(*this, recurrence, loop_kernel()); }

  void recur_backward(const Recurrence& recurrence, const RecurrenceGradients& gradients) override {
    recur_backward_stepwise(*this, recurrence, gradients, loop_kernel());
  }

  std::optional<WholeLayer> offer_layer(const RnnSizes& sizes) override {
    return uses_step_loops_ || library_dtype(sizes.dtype) != sizes.dtype ? std::nullopt : layers_.offer(sizes);
  }

  void run_layer(const WholeLayer& layer, const LayerCall& call) override { layers_.run(layer, call); }

  bool prefers_replay() const override { return true; }

  std::function<void()> capture(std::vector<ReplayTask> tasks) override {
    const std::scoped_lock lock(capturing_);
    cudnn_.prepare_for_capture();
    return capture_graph(context_, tasks);
  }

 private:
  /// The dtype in which cuBLASLt and cuDNN are given tensors. They have no bf16 before Ampere.
  DType library_dtype(DType dtype) const {
    return dtype == DType::bf16 && context_.properties().major < 8 ? DType::f32 : dtype;
  }

  LoopKernel loop_kernel() {
    if (!uses_step_loops_) return nullptr;
    return [this](const StepLoop& loop) {
      const auto launch = step_loop_launch(loop, context_.limits());
      if (launch) context_.launch(*launch);
      return launch.has_value();
    };
  }

  void pool(std::string_view function, const Window& window, const View& from, const View& to, const View& positions) {
    const Staged source = Staged::input(*this, from, from.dtype, channels_last());
    context_.launch(pool_launch(function, window, source.view(), to, positions));
  }

  const Settings& settings_;
  Context context_;
  Uploads uploads_;
  Cublas cublas_;
  CudnnLibrary cudnn_;
  CudnnConvolutions convolutions_;
  CudnnRnn layers_;
  std::mutex capturing_;  ///< Captures share the lanes' handles of cuDNN.
  // Spool's own recurrent kernel has not run on a GPU, so it is used only on request.
  bool uses_step_loops_ = std::getenv("SPOOL_CUDA_STEP_LOOPS") != nullptr;
};

}  // namespace

std::unique_ptr<Backend> make_backend(int device, const Settings& settings) {
  return std::make_unique<CudaBackend>(device, settings);
}

}  // namespace spool::cuda
