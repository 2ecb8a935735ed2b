#include "tests/kernels/on_host.h"

namespace spool::cuda {
namespace {

struct Case {
  Cell kind;
  DType dtype;
  bool reverse;
  bool masked;
  int64_t batch;
  int64_t hidden;
  ChipLimits limits;
};

/// Both passes of a recurrence on seeded data, with its loops left to `at_once`. Gives every result, end to end.
Tensor run_both_passes(const Case& each, const LoopKernel& at_once) {
  constexpr int64_t kSteps = 5;
  Runner cpu(cpu_backend());
  const auto filled = [&](const Tensor& values) {
    const View view = cpu.scratch(values.dtype() == DType::boolean ? DType::boolean : each.dtype, values.shape());
    cpu.copy(Host<double>(values).view(), view);
    return view;
  };
  const auto random = [&](const Shape& shape) { return filled(randn(shape) / 4); };
  const bool has_cell = each.kind == Cell::lstm;
  const int64_t gates = gate_count(each.kind) * each.hidden;
  const Shape state{each.batch, each.hidden};
  const auto sequence = [&](int64_t width) { return width > 0 ? random({kSteps, each.batch, width}) : View(); };

  manual_seed(3);
  const ir::RnnSteps r{each.kind,
                       each.reverse,
                       sequence(gates),
                       filled(randn({gates, each.hidden}) / 8),
                       each.kind == Cell::gru ? random({gates}) : View(),
                       each.masked ? filled(rand({kSteps, each.batch, 1}) < 0.7) : View(),
                       random(state),
                       has_cell ? random(state) : View(),
                       sequence(each.hidden),
                       sequence(has_cell ? each.hidden : 0),
                       sequence(activation_count(each.kind) * each.hidden)};
  ir::RnnStepsGrad g{r,
                     sequence(each.hidden),
                     random(state),
                     {},
                     sequence(gates),
                     {},
                     random(state),
                     has_cell ? random(state) : View()};
  g.from_state = each.kind == Cell::gru ? sequence(gates) : View();
  run_stepwise(step_loops(r, cpu), cpu, at_once);
  run_stepwise(step_loops(g, cpu), cpu, at_once);

  std::vector<Tensor> results;
  for (const View& view : {r.hidden, r.cell, g.from_input, g.from_state, g.initial_hidden, g.initial_cell}) {
    if (!view.present()) continue;
    Host<double> copy(zeros(view.shape));
    cpu.copy(view, copy.view());
    results.push_back(tensor(copy.values));
  }
  return cat(results);
}

TEST(CudaStepLoop, EqualsStepByStep) {
  const ChipLimits hopper{16, 227 << 10, 8};
  const ChipLimits ampere{2, 163 << 10, 1};
  // Clusters of 8, 4 and 1 blocks, with units and rows left over, and more columns than threads.
  for (const Case& each : {Case{Cell::lstm, DType::f32, false, false, 7, 101, hopper},
                           Case{Cell::gru, DType::f64, true, true, 3, 67, hopper},
                           Case{Cell::lstm, DType::f32, true, true, 19, 70, ampere},
                           Case{Cell::tanh, DType::bf16, false, false, 1, 3, hopper}}) {
    int launches = 0;
    const Tensor actual = run_both_passes(each, [&](const StepLoop& loop) {
      run_on_host(step_loop_launch(loop, each.limits).value());
      return ++launches > 0;
    });
    const double tolerance = each.dtype == DType::f64 ? 1e-13 : each.dtype == DType::f32 ? 1e-5 : 1e-2;
    EXPECT_LT(max(abs(actual - run_both_passes(each, nullptr))).item<double>(), tolerance) << each.hidden;
    EXPECT_EQ(launches, 2);
  }
}

TEST(CudaStepLoop, LeavesWeightsThatDoNotFitToTheSteps) {
  const Case large{Cell::lstm, DType::f32, false, false, 2, 120, {108, 163 << 10, 1}};
  const Tensor actual =
      run_both_passes(large, [&](const StepLoop& loop) { return step_loop_launch(loop, large.limits).has_value(); });
  EXPECT_EQ(max(abs(actual - run_both_passes(large, nullptr))).item<double>(), 0);
}

}  // namespace
}  // namespace spool::cuda
