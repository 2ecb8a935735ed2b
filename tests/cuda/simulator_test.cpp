#include "tests/cuda/support.h"

#include "kernels/cuda/codegen/compiler.h"
#include "kernels/cuda/codegen/launch.h"

// The simulator can fail: each test makes a mistake that a GPU might let pass, and sees it caught.

namespace spool::testing {
namespace {

using cuda::check;

class Simulator : public ::testing::Test {
 protected:
  static constexpr int64_t kCount = 8;

  Simulator() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }

  static View view(const float* address) { return View::dense(const_cast<float*>(address), DType::f32, {kCount}); }

  /// Launches Spool's kernel for `to = from + 1`, after `tamper` has seen the arguments.
  static cudaError_t add_one(const float* from, float* to, const cuda::Stream& stream,
                             const std::function<void(cuda::KernelLaunch&)>& tamper = nullptr) {
    const Views operands{view(from), View::of(1), view(to)};
    cuda::KernelLaunch launch = cuda::pointwise_launch({Program::of(Formula::add), DType::f32, {kCount}, operands});
    if (tamper) tamper(launch);
    cudaLibrary_t library = nullptr;
    cudaKernel_t kernel = nullptr;
    check(cudaLibraryLoadData(&library, cuda::cached_kernel(launch.source(), 90).data(), nullptr, nullptr, 0, nullptr,
                              nullptr, 0));
    check(cudaLibraryGetKernel(&kernel, library, "kernel"));
    const cudaLaunchConfig_t configuration{dim3(launch.blocks, launch.grid_rows),
                                           dim3(cuda::kBlockThreads),
                                           static_cast<std::size_t>(launch.shared_bytes),
                                           stream.get(),
                                           nullptr,
                                           0};
    void* arguments = launch.arguments.data();
    return cudaLaunchKernelExC(&configuration, kernel, &arguments);
  }

  static float first_of(const float* values, const cuda::Stream& stream) {
    float value = 0;
    check(cudaMemcpyAsync(&value, values, sizeof(value), cudaMemcpyDeviceToHost, stream.get()));
    return value;
  }

  static void order(const cuda::Stream& earlier, const cuda::Stream& later) {
    const cuda::Event event = cuda::make_event();
    check(cudaEventRecord(event.get(), earlier.get()));
    check(cudaStreamWaitEvent(later.get(), event.get()));
  }

  cudaError_t end_capture() { return cudaStreamEndCapture(first.get(), &graph); }

  void SetUp() override {
    check(cudaMemsetAsync(a, 0, kCount * sizeof(float), first.get()));
    check(cudaDeviceSynchronize());
  }

  cuda::Stream first = cuda::make_stream();
  cuda::Stream second = cuda::make_stream();
  float* a = device_floats(2 * kCount);
  float* b = device_floats(kCount);
  float* c = device_floats(kCount);
  cudaGraph_t graph = nullptr;
};

TEST_F(Simulator, ADroppedWaitGivesAWrongResult) {
  for (const bool waits : {false, true}) {
    check(cudaMemsetAsync(b, 0, kCount * sizeof(float), first.get()));
    check(cudaDeviceSynchronize());
    check(add_one(a, b, first));
    if (waits) order(first, second);
    check(add_one(b, c, second));
    check(cudaDeviceSynchronize());
    EXPECT_EQ(first_of(c, second), waits ? 2 : 1);
  }
}

TEST_F(Simulator, ADroppedEdgeOfAGraphGivesAWrongResult) {
  for (const bool waits : {false, true}) {
    check(cudaMemsetAsync(b, 0, kCount * sizeof(float), first.get()));
    check(cudaStreamBeginCapture(first.get(), cudaStreamCaptureModeRelaxed));
    order(first, second);
    check(add_one(a, b, first));
    if (waits) order(first, second);
    check(add_one(b, c, second));
    order(second, first);
    check(end_capture());
    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiate(&executable, graph, 0));
    check(cudaGraphLaunch(executable, first.get()));
    EXPECT_EQ(first_of(c, first), waits ? 2 : 1);
  }
}

TEST_F(Simulator, NewMemoryHoldsNaN) { EXPECT_TRUE(std::isnan(first_of(b, first))); }

TEST_F(Simulator, AnEarlyFreeStopsTheProgram) {
  check(add_one(a, b, first));
  EXPECT_DEATH((cudaFreeAsync(a, second.get()), cudaDeviceSynchronize()), "memory that has been freed");
  check(cudaFreeAsync(a, first.get()));
  EXPECT_EQ(first_of(b, first), 1);
}

TEST_F(Simulator, AHostReadOfDeviceMemoryStopsTheProgram) {
  EXPECT_DEATH(std::exit(static_cast<int>(*a)), "the host touched device memory");
}

TEST_F(Simulator, AKernelOnHostMemoryStopsTheProgram) {
  alignas(32) const std::array<float, kCount> on_host{};
  EXPECT_DEATH((add_one(on_host.data(), b, first), cudaDeviceSynchronize()), "the memory of the host");
}

TEST_F(Simulator, AMisalignedLoadStopsTheProgram) {
  const auto shift_input = [&](cuda::KernelLaunch& launch) {
    std::ranges::replace(launch.arguments, std::bit_cast<int64_t>(a), std::bit_cast<int64_t>(a + 1));
  };
  EXPECT_DEATH((add_one(a, b, first, shift_input), cudaDeviceSynchronize()), "misaligned access");
  check(add_one(a + 1, b, first));  // Spool's plan for that address loads one element at a time.
  EXPECT_EQ(first_of(b, first), 1);
}

TEST_F(Simulator, ALaunchPastTheChipsLimitsIsRefused) {
  EXPECT_EQ(add_one(a, b, first, [](cuda::KernelLaunch& launch) { launch.grid_rows = 65536; }),
            cudaErrorInvalidConfiguration);
  EXPECT_EQ(add_one(a, b, first, [](cuda::KernelLaunch& launch) { launch.shared_bytes = 49 << 10; }),
            cudaErrorInvalidValue);
}

TEST_F(Simulator, AForbiddenCallSpoilsACapture) {
  const cuda::Event outside = cuda::make_event();
  check(cudaEventRecord(outside.get(), second.get()));
  void* memory = nullptr;
  const std::vector<std::pair<std::function<cudaError_t()>, cudaError_t>> calls{
      {[&] { return cudaStreamSynchronize(first.get()); }, cudaErrorStreamCaptureUnsupported},
      {[&] { return cudaDeviceSynchronize(); }, cudaErrorStreamCaptureUnsupported},
      {[&] { return cudaMalloc(&memory, 8); }, cudaErrorStreamCaptureUnsupported},
      {[&] { return cudaStreamWaitEvent(first.get(), outside.get()); }, cudaErrorStreamCaptureIsolation}};
  for (const auto& [call, status] : calls) {
    check(cudaStreamBeginCapture(first.get(), cudaStreamCaptureModeGlobal));
    EXPECT_EQ(call(), status);
    EXPECT_EQ(add_one(a, b, first), cudaErrorStreamCaptureInvalidated);
    EXPECT_EQ(end_capture(), cudaErrorStreamCaptureInvalidated);
  }
}

TEST_F(Simulator, ABranchThatIsNotJoinedSpoilsACapture) {
  check(cudaStreamBeginCapture(first.get(), cudaStreamCaptureModeRelaxed));
  order(first, second);
  check(add_one(a, b, second));
  EXPECT_EQ(end_capture(), cudaErrorStreamCaptureUnjoined);
}

TEST(Counting, TakesEachByteOnceAndEachLaunchOfAGraph) {
  const Tensor x = ones({100, 64}, kOnGpu);
  const Tensor row = ones({64}, {DType::bf16, kGpu});
  auto compiled = compile([&] { return matmul(relu(x + row), x.transpose(0, 1)); });
  for (int call = 0; call < 3; ++call) compiled();
  const auto cost = [](const auto& body) {
    const simulator::Counts added = cost_of(body);
    return std::array{added.launches, added.graph_launches, added.own_bytes};
  };
  constexpr int64_t kBytes = 100 * 64 * 4;
  EXPECT_EQ(cost([&] { return x + row; }), (std::array<int64_t, 3>{1, 0, 2 * kBytes + 64 * 2}));
  EXPECT_EQ(cost([&] { return sum(x, 0); }), (std::array<int64_t, 3>{1, 0, kBytes + 64 * 4}));
  // The third launch copies the result out of the graph's memory.
  EXPECT_EQ(cost(std::ref(compiled)), (std::array<int64_t, 3>{3, 1, 2 * kBytes + 64 * 2 + 2 * 100 * 100 * 4}));
}

}  // namespace
}  // namespace spool::testing
