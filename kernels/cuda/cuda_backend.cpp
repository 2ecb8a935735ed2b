#include "kernels/cuda/cuda_backend.h"

#include <fmt/ranges.h>

#include <concepts>
#include <cstdlib>

#include "kernels/common/doubling_sum.h"
#include "kernels/common/staged_convolution.h"
#include "kernels/common/stepwise.h"
#include "kernels/cuda/blocked_attention.h"
#include "kernels/cuda/capture.h"
#include "kernels/cuda/context.h"
#include "kernels/cuda/cublas.h"
#include "kernels/cuda/cudnn/attention.h"
#include "kernels/cuda/cudnn/convolutions.h"
#include "kernels/cuda/cudnn/rnn.h"
#include "kernels/cuda/uploads.h"
#include "src/runtime/transfers.h"

namespace spool::cuda {
namespace {

class CudaBackend final : public Backend {
 public:
  CudaBackend(int device, const Settings& settings)
      : Backend({.captures_graphs = true,
                 .has_costly_launches = true,
                 .has_attention = true,
                 .attends_in_16_bits = true,
                 .stacks_rnn_layers = true,
                 .runs_chains = true,
                 .has_spare_arithmetic = true}),
        settings_(settings),
        context_(device),
        uploads_(context_),
        cublas_(context_),
        cudnn_(context_),
        convolutions_(*this, context_, cudnn_, settings),
        attention_(*this, context_, cudnn_, settings),
        rnn_(*this, context_, cudnn_, settings) {}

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

  // What a launch depends on includes the alignment of its addresses, so nothing is worked out ahead. A plan pays for
  // that only until it is captured.
  Executable prepare(const ir::Kernel& kernel, Runs /*runs*/) override {
    return kernel.visit([this]<class Kind>(const Kind& /*like*/) {
      return executable<Kind>([this](const Kind& each, Runner& runner) { this->run(each, runner); });
    });
  }

  ir::RnnAlgorithm choose_rnn(const ir::RnnSizes& sizes) override {
    return uses_step_loops_ || library_dtype(sizes.dtype) != sizes.dtype ? ir::RnnAlgorithm{sizes} : rnn_.choose(sizes);
  }

  std::function<void()> capture(std::vector<CapturedTask> tasks) override {
    const std::scoped_lock lock(capturing_);
    cudnn_.prepare_for_capture();
    return capture_graph(context_, tasks);
  }

 private:
  void run(const ir::Pointwise& call, Runner& /*runner*/) {
    if (call.shape.numel() > 0) context_.launch(pointwise_launch(call));
  }

  void run(const ir::PointwiseBatch& batch, Runner& /*runner*/) {
    for (const KernelLaunch& launch : pointwise_batch_launches(batch.parts)) context_.launch(launch);
  }

  void run(const ir::Reduction& reduction, Runner& runner) {
    context_.launch(reduce_launch(reduction, reduction_resources(runner)));
  }

  void run(const ir::Chain& chain, Runner& runner) {
    for (const KernelLaunch& launch : chain_launches(chain, reduction_resources(runner))) context_.launch(launch);
  }

  void run(const ir::PooledProgram& both, Runner& /*runner*/) {
    context_.launch(max_pool_launch(both.program, both.pooling));
  }

  void run(const ir::Iota& iota, Runner& /*runner*/) { context_.launch(iota_launch(iota.out)); }

  void run(const ir::Random& random, Runner& /*runner*/) {
    context_.launch(random_launch(random.seed, random.offset, random.out));
  }

  void run(const ir::Gather& gather, Runner& /*runner*/) { context_.launch(gather_launch(gather)); }

  void run(const ir::Scatter& scatter, Runner& /*runner*/) {
    context_.launch(scatter_launch(scatter, settings_.is_deterministic()));
  }

  static void run(const ir::Scan& scan, Runner& runner) { cumsum_by_doubling(runner, scan.input, scan.output); }

  void run(const ir::Sort& sort, Runner& runner) {
    const View all = runner.scratch(DType::i64, sort.keys.shape);
    const View spare = runner.scratch(DType::i64, sort.keys.shape);
    for (const KernelLaunch& launch : sort_launches(sort.keys, sort.descending, all, spare)) context_.launch(launch);
    runner.copy(all.narrow(1, 0, sort.order.shape[1]), sort.order);
  }

  void run(const ir::Matmul& matmul, Runner& runner) {
    const auto& [a, b, bias, out] = matmul;
    const DType dtype = library_dtype(out.dtype);
    const Matrix left(runner, a, dtype);
    const Matrix right(runner, b, dtype);
    const View result = staged_output(runner, out, dtype, all_axes(out.shape.size()));
    const bool tf32 = settings_.tf32_mode() == Tf32Mode::all;
    if (!cublas_.multiply(left, right, bias, result, false, tf32, runner)) {
      runner.copy(bias, result);
      cublas_.multiply(left, right, {}, result, true, tf32, runner);
    }
    write_back(runner, result, out);
  }

  void run(const ir::Convolution& convolution, Runner& runner) {
    // cuDNN's f64 engines are channels-first.
    const DType dtype = library_dtype(convolution.input.dtype);
    with_staged(runner, convolution, dtype, dtype == DType::f64 ? all_axes(4) : channels_last(), false,
                [&](const ir::Convolution& staged) { convolutions_.convolve(staged, runner); });
    if (convolution.bias.present()) {
      runner.map(Program::of(Formula::add),
                 {convolution.output, convolution.bias.unsqueeze(1).unsqueeze(2), convolution.output});
    }
  }

  static void run(const ir::Rows& /*rows*/, Runner& /*runner*/) { fail("CUDA", "rows are only for the CPU"); }
  static void run(const ir::IntegerMatmul& /*matmul*/, Runner& /*runner*/) {
    fail("CUDA", "matmuls of integers are only for the CPU");
  }

  template <std::derived_from<ir::AttentionOperands> Pass>
  void run(const Pass& pass, Runner& runner) {
    if (!attention_.run(pass, runner)) attend_in_blocks(pass, runner);
  }

  void run(ir::Pooling pooling, Runner& runner) {
    pooling.from = staged_input(runner, pooling.from, pooling.from.dtype, channels_last());
    context_.launch(pool_launch(pooling));
  }

  void run(const ir::CrossEntropy& problem, Runner& /*runner*/) {
    context_.launch(cross_entropy_launch("forward", problem, problem.losses, problem.counted));
  }

  void run(const ir::CrossEntropyGrad& problem, Runner& /*runner*/) {
    context_.launch(cross_entropy_launch("backward", problem, problem.loss_grad, problem.logits_grad));
  }

  void run(const ir::RnnSteps& steps, Runner& runner) {
    run_stepwise(step_loops(steps, runner), runner, loop_kernel());
  }
  void run(const ir::RnnStepsGrad& gradients, Runner& runner) {
    run_stepwise(step_loops(gradients, runner), runner, loop_kernel());
  }
  void run(const ir::RnnLayer& layer, Runner& runner) { rnn_.run(layer, runner); }

  static void run(const ir::Transfer& transfer, Runner& runner) { spool::run(transfer, runner); }
  static void run(const ir::DynamicSlice& slice, Runner& runner) { spool::run(slice, runner); }
  static void run(const ir::Collective& collective, Runner& runner) { spool::run(collective, runner); }

  /// The dtype in which cuBLASLt and cuDNN are given tensors. They have no bf16 before Ampere.
  DType library_dtype(DType dtype) const {
    return dtype == DType::bf16 && context_.properties().major < 8 ? DType::f32 : dtype;
  }

  ReductionResources reduction_resources(Runner& runner) const {
    return {context_.properties().multiProcessorCount, context_.counters(),
            [&runner](std::size_t bytes) { return runner.allocate(bytes); }};
  }

  LoopKernel loop_kernel() {
    if (!uses_step_loops_) return nullptr;
    return [this](const StepLoop& loop) {
      const auto launch = step_loop_launch(loop, context_.limits());
      if (launch) context_.launch(*launch);
      return launch.has_value();
    };
  }

  const Settings& settings_;
  Context context_;
  Uploads uploads_;
  Cublas cublas_;
  CudnnLibrary cudnn_;
  CudnnConvolutions convolutions_;
  CudnnAttention attention_;
  CudnnRnn rnn_;
  std::mutex capturing_;  ///< Captures share the streams' handles of cuDNN.
  // Spool's own recurrent kernel has not run on a GPU, so it is used only on request.
  bool uses_step_loops_ = std::getenv("SPOOL_CUDA_STEP_LOOPS") != nullptr;
};

}  // namespace

std::unique_ptr<Backend> make_backend(int device, const Settings& settings) {
  return std::make_unique<CudaBackend>(device, settings);
}

}  // namespace spool::cuda
