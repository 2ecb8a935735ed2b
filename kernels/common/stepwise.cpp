#include "kernels/common/stepwise.h"

#include <algorithm>
#include <array>

#include "kernels/common/step_programs.h"
#include "src/runtime/pack_cache.h"

namespace spool {
namespace {

bool is_sequence(const View& view) { return view.shape.size() == 3; }

/// Makes the loops of either pass. Steps are numbered in the order of the forward pass.
class LoopMaker {
 public:
  /// `gradients` is null in the forward pass.
  LoopMaker(const ir::RnnSteps& steps, const ir::RnnStepsGrad* gradients, const View& product)
      : steps_(steps), gradients_(gradients), product_(product) {}

  /// The entries of a [time, ...] view at `count` steps, from `first` on in the direction of the pass.
  View at_steps(const View& sequence, int64_t first, int64_t count) const {
    View part = sequence.narrow(0, steps_.reverse ? sequence.shape[0] - 1 - first : first, count);
    if (steps_.reverse != (gradients_ != nullptr)) part.strides[0] *= -1;
    return part;
  }

  StepLoop loop(int64_t first, int64_t count, const View& left) const {
    const StepProgram& step =
        gradients_ != nullptr ? step_program(*gradients_, first == 0) : step_program(steps_, first == 0);
    StepLoop loop{count,    left,         gradients_ != nullptr ? steps_.weight : steps_.weight.transposed(),
                  product_, step.program, {}};
    loop.operands.reserve(step.operands.size());
    const int64_t hidden = steps_.weight.shape[1];
    for (const auto& [source, block, is_from_previous_step] : step.operands) {
      View& view = loop.operands.emplace_back(view_of(source));
      if (block >= 0) view = view.narrow(view.shape.size() - 1, block * hidden, hidden);
      if (is_sequence(view)) view = at_steps(view, first - (is_from_previous_step ? 1 : 0), count);
    }
    return loop;
  }

 private:
  const View& view_of(StepProgram::Source source) const {
    const auto index = static_cast<std::size_t>(source);
    const std::array forward{&product_,      &steps_.projected,      &steps_.bias,
                             &steps_.active, &steps_.initial_hidden, &steps_.initial_cell,
                             &steps_.hidden, &steps_.cell,           &steps_.activations};
    if (index < forward.size()) return *forward[index];
    using Grad = ir::RnnStepsGrad;
    constexpr std::array kBackward{&Grad::hidden, &Grad::from_input, &Grad::from_state, &Grad::initial_hidden,
                                   &Grad::initial_cell};
    return gradients_->*kBackward[index - forward.size()];
  }

  const ir::RnnSteps& steps_;
  const ir::RnnStepsGrad* gradients_;
  const View& product_;
};

View or_zero(const View& view) { return view.present() ? view : View::of(0); }

void run_step_by_step(const StepLoop& loop, PackCache* packs, Runner& runner) {
  const Runs runs = loop.steps > 1 ? Runs::often : Runs::once;
  ir::Kernel matmul = ir::Matmul{loop.left.present() ? loop.left.select(0, 0) : View(), loop.right, {}, loop.product};
  matmul.weight()->packs = packs;
  const Executable multiply = loop.left.present() ? runner.backend().prepare(matmul, runs) : nullptr;

  Views operands = loop.operands;
  for (View& view : operands) view = is_sequence(view) ? view.select(0, 0) : view;
  ir::Kernel program = ir::Pointwise::map(loop.program, std::move(operands));
  const Executable evaluate = runner.backend().prepare(program, runs);

  const auto advance = [](View& view, const View& sequence) { view.data += sequence.strides[0] * size_of(view.dtype); };
  for (int64_t step = 0; step < loop.steps; ++step) {
    if (multiply) runner.run(multiply, matmul);
    runner.run(evaluate, program);
    if (step + 1 == loop.steps) break;
    advance(matmul.as<ir::Matmul>()->a, loop.left);
    for (const View* sequence = loop.operands.data(); View& view : program.program()->operands) {
      if (is_sequence(*sequence)) advance(view, *sequence);
      ++sequence;
    }
  }
}

}  // namespace

LoopNest StepLoop::loops() const {
  const Shape shape{steps, batch(), hidden()};
  LoopNest loops{.rank = 3, .operand_count = static_cast<int>(operands.size())};
  for (int loop = 0; loop < loops.rank; ++loop) {
    loops.sizes[loop] = shape[2 - loop];
    for (int operand = 0; const View& view : operands)
      loops.strides[loop][operand++] = broadcast_stride(view, shape, 2 - loop);
  }
  return loops;
}

std::vector<StepLoop> step_loops(const ir::RnnSteps& steps, Runner& runner) {
  const View product = runner.scratch(steps.hidden.dtype, {steps.hidden.shape[1], steps.weight.shape[0]});
  const LoopMaker maker(steps, nullptr, product);
  const int64_t later = steps.hidden.shape[0] - 1;
  std::vector<StepLoop> loops;
  loops.reserve(2);
  loops.push_back(maker.loop(0, 1, steps.initial_hidden.unsqueeze(0)));
  if (later > 0) loops.push_back(maker.loop(1, later, maker.at_steps(steps.hidden, 0, later)));
  return loops;
}

// The running gradients for the state live in the product, and where those for the initial state end up.
std::vector<StepLoop> step_loops(const ir::RnnStepsGrad& gradients, Runner& runner) {
  const ir::RnnSteps& steps = gradients.steps;
  const View& initial = gradients.initial_hidden;
  const View product = runner.scratch(steps.hidden.dtype, initial.shape);
  runner.copy(or_zero(gradients.last_hidden), product);
  runner.fill(initial, 0);
  if (steps.kind == Cell::lstm) runner.copy(or_zero(gradients.last_cell), gradients.initial_cell);

  const LoopMaker maker(steps, &gradients, product);
  const auto gates_at = [&](int64_t first, int64_t count) {
    return maker.at_steps(gradients.state_share(), first, count);
  };
  const int64_t last = steps.hidden.shape[0] - 1;
  std::vector<StepLoop> loops;
  loops.reserve(4);
  loops.push_back(maker.loop(last, 1, {}));
  if (last > 1) loops.push_back(maker.loop(last - 1, last - 1, gates_at(last, last - 1)));
  if (last > 0) loops.push_back(maker.loop(0, 1, gates_at(1, 1)));
  loops.push_back({1, gates_at(0, 1), steps.weight, product, Program::of(Formula::add), {initial, product, initial}});
  return loops;
}

bool is_worth_packing(std::span<const StepLoop> loops) {
  return std::ranges::any_of(loops, [](const StepLoop& loop) { return loop.steps > 1; });
}

void run_stepwise(std::span<const StepLoop> loops, Runner& runner, const LoopKernel& at_once) {
  const View& weight = loops[0].right;
  PackCache own_packs(weight.dense_bytes());
  PackCache* packs = weight.packs == nullptr && is_worth_packing(loops) ? &own_packs : weight.packs;
  for (const StepLoop& loop : loops) {
    if (loop.steps == 1 || !at_once || !at_once(loop)) run_step_by_step(loop, packs, runner);
  }
}

}  // namespace spool
