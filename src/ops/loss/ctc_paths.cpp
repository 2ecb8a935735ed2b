#include "src/ops/loss/ctc_paths.h"

#include <limits>

#include "spool/ops/creation.h"
#include "spool/ops/joining.h"
#include "spool/ops/rearranging.h"
#include "src/ops/elementwise/pointwise.h"

// Each frame is one pointwise kernel in each direction. Rows have two spare columns, so that a state's neighbours are
// shifted views.

namespace spool {
namespace {

constexpr auto kLogSum = [](auto a, auto b, auto c) {
  const auto peak = maximum(maximum(a, b), c);
  return peak + log(exp(a - peak) + exp(b - peak) + exp(c - peak));
};

// Outputs: the states' log-probabilities after two impossible columns, and the same without the frame's own term,
// before two infinite columns.
void paths_kernel(const Launch& launch) {
  KernelSink& sink = launch.sink;
  const View& emitted = launch.inputs[0];
  const View& reached = launch.outputs[0];
  const View& entered = launch.outputs[1];
  const int64_t states = emitted.shape[2];
  sink.fill(reached.narrow(2, 0, 2), kImpossible);
  sink.fill(entered.narrow(2, states, 2), std::numeric_limits<double>::infinity());
  // Before the first frame, every path is at the first blank.
  sink.fill(reached.select(0, 0), kImpossible);
  sink.fill(reached.select(0, 0).narrow(1, 2, 1), 0);

  const Program& step = program_of<5>([](Value same, Value previous, Value skipped, Value skip_cost, Value own) {
    const Value total = kLogSum(same, previous, skipped + skip_cost);
    return std::array{total, total + own};
  });
  for (int64_t time = 0; time < emitted.shape[0]; ++time) {
    const auto before = [&](int shift) { return reached.select(0, time).narrow(1, 2 - shift, states); };
    sink.map(step, {before(0), before(1), before(2), launch.inputs[1].narrow(1, 0, states), emitted.select(0, time),
                    entered.select(0, time).narrow(1, 0, states), reached.select(0, time + 1).narrow(1, 2, states)});
  }
}

// Inputs: the gradient for the first output, both outputs, and the cost of skipping. The result has two columns of
// zeros after those for the emitted terms.
void paths_grad_kernel(const Launch& launch) {
  KernelSink& sink = launch.sink;
  const View& totals = launch.outputs[0];
  const int64_t states = totals.shape[2] - 2;
  const auto row = [&](const View& view, int64_t time, int shift) {
    return view.select(0, time).narrow(1, shift, states);
  };
  const int64_t last = totals.shape[0] - 1;
  sink.fill(totals.narrow(2, states, 2), 0);
  sink.copy(row(launch.inputs[0], last + 1, 2), row(totals, last, 0));

  const Program& step = program_of<9>([](Value given, Value own, Value skip_cost, Value same, Value same_grad,
                                         Value next, Value next_grad, Value skip, Value skip_grad) {
    return given + same_grad * exp(own - same) + next_grad * exp(own - next) + skip_grad * exp(own + skip_cost - skip);
  });
  for (int64_t time = last; time > 0; --time) {
    Views operands{row(launch.inputs[0], time, 2), row(launch.inputs[1], time, 2),
                   launch.inputs[3].narrow(1, 2, states)};
    for (int shift = 0; shift < 3; ++shift)
      operands.insert(operands.end(), {row(launch.inputs[2], time, shift), row(totals, time, shift)});
    operands.push_back(row(totals, time - 1, 0));
    sink.map(step, std::move(operands));
  }
}

Tensors paths_decomposition(const Call& call) {
  const Tensor& emitted = call.inputs[0];
  const int64_t states = emitted.size(2);
  const Tensor skip_cost = call.inputs[1].slice(1, 0, states);
  const Tensor start = zeros({emitted.size(1), 1}, {emitted.dtype(), call.device});
  Tensors reached{pad(start, {2, states - 1}, {.value = kImpossible})};
  for (const Tensor& own : unbind(emitted)) {
    const Tensor& before = reached.back();
    const Tensor total = kLogSum(before.slice(1, 2), before.slice(1, 1, -1), before.slice(1, 0, -2) + skip_cost);
    reached.push_back(pad(total + own, {2, 0}, {.value = kImpossible}));
  }
  return {stack(reached)};
}

constexpr Op kPathsGrad{
    .name = "ctc_paths_grad",
    .shape = [](const Call& call) -> Tensors { return {call.result(call.inputs[2].shape(), call.inputs[2].dtype())}; },
    .kernel = paths_grad_kernel,
};

constexpr Op kPaths{
    .name = "ctc_paths",
    .shape = [](const Call& call) -> Tensors {
      const Tensor& emitted = call.inputs[0];
      const auto result = [&](int64_t time) {
        return call.result({time, emitted.size(1), emitted.size(2) + 2}, emitted.dtype());
      };
      return {result(emitted.size(0) + 1), result(emitted.size(0))};
    },
    .kernel = paths_kernel,
    .saves = {.inputs = 0b11, .outputs = 0b11},
    .gradient = [](const Saved& saved) -> Tensors {
      return {apply(kPathsGrad, {saved.grad(), saved.output(0), saved.output(1), saved.input(1)}).slice(2, 0, -2)};
    },
    .decomposition = paths_decomposition,
    .differentiable_outputs = 1,
};

}  // namespace

Tensor ctc_paths(const Tensor& emitted, const Tensor& skip_cost) {
  return apply(kPaths, {emitted, pad(skip_cost, {0, 2})}).slice(2, 2);
}

}  // namespace spool
