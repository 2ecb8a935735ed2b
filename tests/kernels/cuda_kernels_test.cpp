#include <algorithm>
#include <cmath>
#include <deque>

#include "tests/kernels/on_host.h"

// The CUDA kernels on a machine without a GPU: NVRTC compiles them, and they run as host C++ and are compared with the
// CPU back end.

namespace spool::cuda {
namespace {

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
    Views operands;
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
    expect_compiles(pointwise_launch({program, arithmetic, {8}, operands}));
  }
}

TEST(CudaKernels, ReductionsOfEveryKindCompile) {
  const ReductionResources resources{132, nullptr, [](std::size_t) { return nullptr; }};
  const Shape shape{4096, 64};
  for (const auto& [dtype, reducer] : {std::pair{DType::bf16, Reducer::sum},
                                       {DType::f64, Reducer::max},
                                       {DType::u8, Reducer::min},
                                       {DType::f32, Reducer::product}}) {
    for (const Shape& kept : {Shape{64}, Shape{4096, 1}, Shape{}}) {
      const Views operands{described(dtype, shape), described(dtype, kept)};
      expect_compiles(
          reduce_launch({{Program::identity(), arithmetic_type(dtype), shape, operands}, reducer}, resources));
    }
  }
}

TEST(CudaKernels, ReductionsMatchTheCpu) {
  std::vector<unsigned> counters(kReductionCounters);
  std::vector<double> partials;
  const auto make_scratch = [&](std::size_t bytes) {
    return partials.assign(bytes / sizeof(double) + 1, NAN), partials.data();
  };
  const Program& both = program_of<1>([](Value x) { return std::array{relu(x), square(x)}; });
  // Long reductions are split over the grid, and widths that divide by four are read four at a time.
  for (const Shape& shape : {Shape{1500, 12}, Shape{3, 9001}, Shape{1, 4}}) {
    const Tensor x = randint(7, shape).to(DType::f32) - 3;
    for (const Axes& axes : {Axes{0}, Axes{1}, Axes{0, 1}}) {
      const Tensor expected = sum(square(x), axes, {.keepdim = true}) / 2;
      Host<float> input(x);
      Host<float> stored(zeros_like(x));
      Host<float> totals(zeros_like(expected));
      const Views operands{input.view(), stored.view(), totals.view()};
      run_on_host(reduce_launch({{both, DType::f32, shape, operands}, Reducer::sum, 0.5, 1},
                                {4, counters.data(), make_scratch}));
      EXPECT_EQ(stored.distance_from(relu(x)), 0) << shape << axes;
      EXPECT_EQ(totals.distance_from(expected), 0) << shape << axes;
      EXPECT_EQ(std::ranges::max(counters), 0U);
    }
  }
}

TEST(CudaKernels, CrossEntropyMatchesTheCpu) {
  // A warp takes a short row, and a block a long one.
  for (const int64_t classes : {10, 700}) {
    const Tensor logits = parameter(randn({11, classes}, {.dtype = DType::f64}) * 9);
    const Tensor targets = where(arange(11) == 4, -100, randint(classes, {11}));
    const Tensor expected = cross_entropy(logits, targets, {.reduction = Reduction::none, .label_smoothing = 0.25});
    Host<double> input(logits);
    Host<int64_t> classes_wanted(targets);
    Host<double> statistics(zeros({11, 2}));
    Host<double> losses(zeros({11}));
    Host<double> counted(zeros({11}));
    Host<double> grad(zeros_like(logits));
    const ir::ClassScores problem{input.view(), classes_wanted.view(), statistics.view(), -100, 0.25};
    run_on_host(cross_entropy_launch("forward", problem, losses.view(), counted.view()));
    run_on_host(cross_entropy_launch("backward", problem, losses.view(), grad.view()));
    EXPECT_LT(losses.distance_from(expected), 1e-12);
    EXPECT_EQ(counted.distance_from(targets >= 0), 0);
    EXPECT_LT(grad.distance_from(gradients({expected}, {logits}, {.seeds = {expected}})[0]), 1e-12);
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
    const Views operands{transposed ? host_x.view().transposed() : host_x.view(), host_row.view(), host_column.view(),
                         View::of(3), out.view()};
    run_on_host(pointwise_launch({program_of<4>(formula), DType::f32, x.shape(), operands}));
    EXPECT_EQ(out.values, formula(transposed ? x.transpose(0, 1) : x, row, column, 3).to_vector<float>());
  }
}

TEST(CudaKernels, ManySmallUpdatesShareALaunch) {
  std::deque<Host<float>> tensors;
  std::vector<ir::Pointwise> calls;
  // There are too many for the small kind of argument.
  for (int part = 0; part < 90; ++part) {
    const int64_t size = std::array{4, 9000, 64}.at(part % 3);
    const View view = tensors.emplace_back(arange(size)).view();
    calls.push_back({Program::of(Formula::add), DType::f32, tensors.back().shape, {view, View::of(size), view}});
  }
  const std::vector<KernelLaunch> launches = pointwise_batch_launches(calls);
  ASSERT_EQ(launches.size(), 1U);
  run_on_host(launches[0]);
  for (const Host<float>& each : tensors)
    EXPECT_EQ(each.values, (arange(each.shape[0]) + each.shape[0]).to_vector<float>());
}

TEST(CudaKernels, GeneratorsMatchTheCpu) {
  manual_seed(9);
  Host<float> uniform(zeros({1027}));
  run_on_host(random_launch(View::of(9), View::of(0), uniform.view()));
  EXPECT_EQ(uniform.values, rand({1027}).to_vector<float>());
  Host<int64_t> counting(zeros({300}));
  run_on_host(iota_launch(counting.view()));
  EXPECT_EQ(counting.values, arange(300).to_vector<int64_t>());
}

TEST(CudaKernels, IndexingMatchesTheCpu) {
  const Tensor table = parameter(randint(9, {30, 5}).to(DType::f32));
  const Tensor index = randint(5, {30, 11});
  const Tensor picked = gather(table, 1, index);
  Host<float> host_table(table);
  Host<int64_t> host_index(index);
  Host<float> values(zeros_like(picked));
  run_on_host(gather_launch({host_table.view(), 1, host_index.view(), values.view()}));
  EXPECT_EQ(values.values, picked.to_vector<float>());
  for (const bool in_order : {false, true}) {
    Host<float> totals(zeros_like(table));
    run_on_host(scatter_launch({totals.view(), 1, host_index.view(), values.view(), Reducer::sum}, in_order));
    EXPECT_EQ(totals.values,
              gradients({picked}, {table}, {.seeds = {picked}, .retain_graph = true})[0].to_vector<float>());
  }
}

TEST(CudaKernels, ScatterFoldsWithAnyReducer) {
  Host<int64_t> index(tensor<int64_t>({0, 2, 0, 2}));
  Host<float> reals(tensor<float>({3, -1, 5, -2}));
  for (const bool in_order : {false, true}) {
    Host<float> largest(full({3}, -9.0));
    run_on_host(scatter_launch({largest.view(), 0, index.view(), reals.view(), Reducer::max}, in_order));
    EXPECT_EQ(largest.values, (std::vector<float>{5, -9, -1}));
    Host<int64_t> totals(ones({3}));
    run_on_host(scatter_launch({totals.view(), 0, index.view(), index.view(), Reducer::sum}, in_order));
    EXPECT_EQ(totals.values, (std::vector<int64_t>{1, 1, 5}));
  }
}

TEST(CudaKernels, SortingMatchesTheCpu) {
  for (const auto& [length, descending] : {std::pair{1, false}, {13, true}, {7, false}}) {
    const Tensor keys = sqrt(randint(9, {30, length}) - 1) - 1;  // With ties and NaN.
    Host<float> host_keys(keys);
    Host<int64_t> order(zeros_like(keys));
    Host<int64_t> spare(zeros_like(keys));
    for (const KernelLaunch& launch : sort_launches(host_keys.view(), descending, order.view(), spare.view()))
      run_on_host(launch);
    EXPECT_EQ(order.values, argsort(keys, 1, {.descending = descending}).to_vector<int64_t>());
  }
}

TEST(CudaKernels, PoolingMatchesTheCpu) {
  const WindowAxis axis{.input = 7, .output = 4, .kernel = 2, .stride = 2, .padding = 1};
  const Tensor x = parameter(randint(99, {2, 12, 7, 7}).to(DType::f32));
  const Tensor averages = avg_pool2d(x, 2, {.padding = 1});
  const auto stored = [](const Tensor& images) { return images.permute({0, 2, 3, 1}); };
  const auto expect_pooled = [&](ir::Pooling::Mode mode, const Tensor& from, const Tensor& expected) {
    Host<float> source(stored(from));
    Host<float> out(zeros(expected.shape()));
    Host<int> positions(zeros(expected.shape()));
    const auto images = [](const View& memory, const Tensor& like) {
      return View{memory.data, memory.dtype, like.shape(), dense_strides(like.shape(), channels_last())};
    };
    run_on_host(pool_launch({mode,
                             {axis, axis, 1, 1},
                             images(source.view(), from),
                             images(out.view(), expected),
                             images(positions.view(), expected)}));
    EXPECT_EQ(out.values, stored(expected).to_vector<float>()) << static_cast<int>(mode);
  };
  expect_pooled(ir::Pooling::Mode::max, x, max_pool2d(x, 2, {.padding = 1}));
  expect_pooled(ir::Pooling::Mode::average, x, averages);
  expect_pooled(ir::Pooling::Mode::average_backward, averages, gradients({averages}, {x}, {.seeds = {averages}})[0]);
}

}  // namespace
}  // namespace spool::cuda
