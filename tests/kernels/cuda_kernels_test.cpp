#include <dlfcn.h>
#include <gtest/gtest.h>
#include <spool/spool.h>
#include <unistd.h>

#include <cstdlib>
#include <deque>
#include <filesystem>
#include <fstream>

#include "kernels/cuda/codegen/compiler.h"
#include "kernels/cuda/codegen/launch.h"

// The CUDA kernels on a machine without a GPU: NVRTC compiles every kind, and those that need no barriers also run as
// host C++, with a loop for the grid, and are compared with the CPU back end.

namespace spool::cuda {
namespace {

constexpr const char* kHostPrologue = R"(
#include <math.h>
#define __global__
#define __grid_constant__
#define __launch_bounds__(threads)
static struct { long long x, y; } blockIdx, threadIdx, blockDim{256};
template <class T> void atomicAdd(T* total, T value) { *total += value; }
template <class T> T atomicCAS(T* at, T expected, T next) { const T old = *at; if (old == expected) *at = next; return old; }
)";

constexpr const char* kHostEpilogue = R"(
void spool::report_fault(Fault, long long, long long) { __builtin_trap(); }
template <class Arguments> void call(void (*kernel)(Arguments), const void* words) { kernel(*static_cast<const Arguments*>(words)); }
extern "C" void run_grid(long long blocks, long long rows, const void* words) {
 for (blockIdx.y = 0; blockIdx.y < rows; ++blockIdx.y)
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x)
    for (threadIdx.x = 0; threadIdx.x < blockDim.x; ++threadIdx.x) call(spool::cuda::kernel, words);
}
)";

void expect_compiles(const KernelLaunch& launch) {
  // The back end looks this symbol up in every kernel, also in one that never uses it.
  for (const int architecture : {80, 90}) {
    EXPECT_NE(compile_kernel(launch.source(), architecture).find("fault_record"), std::string::npos);
  }
}

void run_on_host(const KernelLaunch& launch) {
  static int count = 0;
  expect_compiles(launch);
  const std::string stem = std::filesystem::temp_directory_path() /
                           ("spool-kernel-" + std::to_string(getpid()) + "-" + std::to_string(count++));
  std::ofstream(stem + ".cpp") << kHostPrologue << launch.source() << kHostEpilogue;
  const std::string command =
      "'" HOST_COMPILER "' -std=c++17 -w -shared -fPIC -I'" PROJECT_FOLDER "' '" + stem + ".cpp' -o '" + stem + ".so'";
  ASSERT_EQ(std::system(command.c_str()), 0);  // NOLINT(bugprone-command-processor)
  void* library = dlopen((stem + ".so").c_str(), RTLD_NOW);
  ASSERT_NE(library, nullptr) << dlerror();
  reinterpret_cast<void (*)(long long, long long, const void*)>(dlsym(library, "run_grid"))(
      launch.blocks, launch.grid_rows, launch.arguments.data());
  dlclose(library);
  for (const char* extension : {".cpp", ".so"}) std::filesystem::remove(stem + extension);
}

/// Host memory with a tensor's elements, which stands in for the device's.
template <class T>
struct Host {
  explicit Host(const Tensor& tensor) : values(tensor.to_vector<T>()), shape(tensor.shape()) {}
  View view() { return View::dense(values.data(), dtype_of<T>(), shape); }

  std::vector<T> values;
  Shape shape;
};

/// A view that is only planned with.
View described(DType dtype, const Shape& shape) { return View::dense(nullptr, dtype, shape); }

TEST(CudaKernels, EveryFormulaAndDTypeCompiles) {
  for (const DType arithmetic : {DType::f32, DType::f64, DType::i64}) {
    constexpr std::array kDomains{
#define SPOOL_DOMAIN(name, arity, domain, expression) #domain,
        SPOOL_FORMULAS(SPOOL_DOMAIN)
#undef SPOOL_DOMAIN
    };
    ProgramBuilder builder;
    std::vector<Value> values;
    std::vector<View> operands;
    for (int dtype = 0; dtype <= static_cast<int>(DType::f64); ++dtype) {
      values.push_back(builder.add_input());
      operands.push_back(described(static_cast<DType>(dtype), {8}));
    }
    for (int formula = 0; formula < kFormulaCount; ++formula) {
      if (std::string_view(kDomains.at(formula)) == (is_floating(arithmetic) ? "integer" : "real")) continue;
      values[0] = ProgramBuilder::append(static_cast<Formula>(formula), {values[0], values[1], values[2]});
    }
    const Program program = builder.finish(values);
    for (std::size_t index = 0; index < values.size(); ++index) operands.push_back(operands[index]);
    expect_compiles(plan_pointwise({program, arithmetic, {8}, operands}));
  }
}

TEST(CudaKernels, ReductionsAndLossesCompile) {
  const ReductionResources resources{132, nullptr, [](std::size_t) { return nullptr; }};
  const Shape shape{4096, 64};
  for (const auto& [dtype, reducer] : {std::pair{DType::bf16, Reducer::sum},
                                       {DType::f64, Reducer::max},
                                       {DType::u8, Reducer::min},
                                       {DType::f32, Reducer::product}}) {
    for (const Shape& kept : {Shape{64}, Shape{4096, 1}, Shape{}}) {
      const std::array operands{described(dtype, shape), described(dtype, kept)};
      expect_compiles(
          plan_reduce({Program::identity(), arithmetic_type(dtype), shape, operands}, reducer, 1, resources));
    }
  }
  const std::array with_stored{described(DType::f32, shape), described(DType::f32, shape), described(DType::f32, {64})};
  const Program& both = program_of<1>([](Value x) { return std::array{relu(x), square(x)}; });
  expect_compiles(plan_reduce({both, DType::f32, shape, with_stored, 1}, Reducer::sum, 1, resources));
  for (const auto& [dtype, classes] : {std::pair{DType::f32, 10}, {DType::f64, 10000}}) {
    const CrossEntropy problem{described(dtype, {4, classes}), {}, {}, -100, 0};
    for (const char* function : {"forward", "backward"}) {
      expect_compiles(plan_cross_entropy(function, problem, described(dtype, {4}), described(dtype, {4})));
    }
  }
}

TEST(CudaKernels, PointwiseProgramsMatchTheCpu) {
  const auto formula = [](auto x, auto row, auto column, auto number) { return relu(x * row - column) + number * 0.5; };
  // With 12 columns a thread moves four elements at once; with 7, or transposed, one.
  for (const auto& [columns, transposed] : {std::pair{12, false}, {7, false}, {100, true}}) {
    const Tensor x = randint(9, {100, columns}).to(DType::f32);
    const Tensor row = randint(9, {columns}, {.dtype = DType::u8});
    const Tensor column = randint(9, {100, 1}).to(DType::f32);
    Host<float> host_x(x);
    Host<std::uint8_t> host_row(row);
    Host<float> host_column(column);
    Host<float> out(zeros_like(x));
    const std::array operands{transposed ? host_x.view().transposed() : host_x.view(), host_row.view(),
                              host_column.view(), View::of(3), out.view()};
    run_on_host(plan_pointwise({program_of<4>(formula), DType::f32, x.shape(), operands}));
    EXPECT_EQ(out.values, formula(transposed ? x.transpose(0, 1) : x, row, column, 3).to_vector<float>());
  }
}

TEST(CudaKernels, ManySmallUpdatesShareALaunch) {
  std::deque<Host<float>> tensors;
  std::deque<std::array<View, 3>> operands;
  std::vector<ProgramCall> calls;
  for (const int64_t size : {4, 2000, 64}) {
    const View view = tensors.emplace_back(arange(size)).view();
    calls.push_back({Program::of(Formula::add), DType::f32, tensors.back().shape,
                     operands.emplace_back(std::array{view, View::of(size), view})});
  }
  const std::vector<KernelLaunch> launches = plan_pointwise_batch(calls);
  ASSERT_EQ(launches.size(), 1U);
  run_on_host(launches[0]);
  for (const Host<float>& each : tensors)
    EXPECT_EQ(each.values, (arange(each.shape[0]) + each.shape[0]).to_vector<float>());
}

TEST(CudaKernels, GeneratorsMatchTheCpu) {
  manual_seed(9);
  Host<float> uniform(zeros({1027}));
  run_on_host(plan_random(View::of(9), View::of(0), uniform.view()));
  EXPECT_EQ(uniform.values, rand({1027}).to_vector<float>());
  Host<int64_t> counting(zeros({300}));
  run_on_host(plan_iota(counting.view()));
  EXPECT_EQ(counting.values, arange(300).to_vector<int64_t>());
}

TEST(CudaKernels, IndexingMatchesTheCpu) {
  const Tensor table = parameter(randint(9, {30, 5}).to(DType::f32));
  const Tensor index = randint(5, {30, 11});
  const Tensor picked = gather(table, 1, index);
  Host<float> host_table(table);
  Host<int64_t> host_index(index);
  Host<float> values(zeros_like(picked));
  run_on_host(plan_indexed("gather", host_table.view(), 1, host_index.view(), values.view()));
  EXPECT_EQ(values.values, picked.to_vector<float>());
  Host<float> totals(zeros_like(table));
  run_on_host(plan_indexed("scatter<0>", totals.view(), 1, host_index.view(), values.view()));
  EXPECT_EQ(totals.values, gradients({picked}, {table}, {.seeds = {picked}})[0].to_vector<float>());
}

TEST(CudaKernels, ScatterFoldsWithAnyReducer) {
  Host<int64_t> index(tensor<int64_t>({0, 2, 0, 2}));
  Host<float> reals(tensor<float>({3, -1, 5, -2}));
  Host<float> largest(full({3}, -9.0));
  run_on_host(plan_indexed("scatter<1>", largest.view(), 0, index.view(), reals.view()));
  EXPECT_EQ(largest.values, (std::vector<float>{5, -9, -1}));
  Host<int64_t> totals(ones({3}));
  run_on_host(plan_indexed("scatter<0>", totals.view(), 0, index.view(), index.view()));
  EXPECT_EQ(totals.values, (std::vector<int64_t>{1, 1, 5}));
}

TEST(CudaKernels, SortingMatchesTheCpu) {
  for (const auto& [length, descending] : {std::pair{1, false}, {13, true}, {7, false}}) {
    const Tensor keys = sqrt(randint(9, {30, length}) - 1) - 1;  // With ties and NaN.
    Host<float> host_keys(keys);
    Host<int64_t> order(zeros_like(keys));
    Host<int64_t> spare(zeros_like(keys));
    for (const KernelLaunch& launch : plan_sort(host_keys.view(), descending, order.view(), spare.view()))
      run_on_host(launch);
    EXPECT_EQ(order.values, argsort(keys, 1, {.descending = descending}).to_vector<int64_t>());
  }
}

TEST(CudaKernels, PoolingMatchesTheCpu) {
  const WindowAxis axis{.input = 7, .output = 4, .kernel = 2, .stride = 2, .padding = 1};
  const Tensor x = parameter(randint(99, {2, 3, 7, 7}).to(DType::f32));
  const Tensor averages = avg_pool2d(x, 2, {.padding = 1});
  const auto stored = [](const Tensor& images) { return images.permute({0, 2, 3, 1}); };
  const auto expect_pooled = [&](const char* function, const Tensor& from, const Tensor& expected) {
    Host<float> source(stored(from));
    Host<float> out(zeros(expected.shape()));
    Host<int> positions(zeros(expected.shape()));
    run_on_host(plan_pool(function, {axis, axis, 1, 1}, source.view(), out.view(), positions.view()));
    EXPECT_EQ(out.values, stored(expected).to_vector<float>()) << function;
  };
  expect_pooled("max", x, max_pool2d(x, 2, {.padding = 1}));
  expect_pooled("average", x, averages);
  expect_pooled("average_backward", averages, gradients({averages}, {x}, {.seeds = {averages}})[0]);
}

}  // namespace
}  // namespace spool::cuda
