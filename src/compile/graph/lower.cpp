#include <algorithm>
#include <utility>

#include "src/compile/graph/graph.h"
#include "src/ops/attributes.h"

namespace spool::graph {
namespace {

using Kind = Instruction::Kind;
using Operands = std::span<const View>;

/// Appends an instruction for each call. Scratch memory becomes temporary buffers.
class Lowering final : public Backend {
 public:
  Lowering(Graph& graph, const Trace& trace)
      : graph_(graph),
        trace_(trace),
        allocator_({"plan",
                    [this](std::size_t) {
                      return graph_.add_buffer(BufferInfo::Role::temporary, step_->device, DType::u8, {}).data;
                    },
                    [](void*) {}}) {}

  // An operand whose offset is a scalar is copied to a temporary, and back, so that no pass has to allow for it.
  void lower(const Trace::Step& step) {
    step_ = &step;
    ++step_count_;
    std::vector<View> operands = step.operands;
    for (std::size_t index = 0; index < operands.size(); ++index) {
      if (step.offset_slots[index] < 0) continue;
      operands[index].data =
          graph_.add_buffer(BufferInfo::Role::temporary, graph_.info(operands[index]).device, DType::u8, {}).data;
      copy_moving(index, operands[index], false);
    }
    call_kernel(operands);
    for (std::size_t index = step.input_count; index < operands.size(); ++index) {
      if (step.offset_slots[index] >= 0) copy_moving(index, operands[index], true);
    }
  }

  Allocator& allocator() override { return allocator_; }

  void pointwise(const ProgramCall& call) override {
    if (call.shape.numel() > 0)
      add_program(Kind::pointwise, call).stored_outputs = static_cast<int>(call.outputs().size());
  }

  void reduce(const ProgramCall& call, Reducer reducer, double scale) override {
    Instruction& instruction = add_program(Kind::reduce, call);
    instruction.stored_outputs = call.stored_outputs;
    instruction.reducer = reducer;
    instruction.scale = scale;
  }

  void matmul(const View& a, const View& b, const View& bias, const View& out) override {
    add(Kind::matmul, {a, b, bias}, {out});
  }

  void convolve(const Convolution& convolution) override {
    const auto& [pass, window, input, weight, output, bias] = convolution;
    Instruction& instruction =
        add(Kind::convolve,
            {pass == ConvolutionPass::input ? output : input, pass == ConvolutionPass::weight ? output : weight, bias},
            {convolution.result()});
    instruction.pass = pass;
    instruction.window = window;
  }

  void iota(const View& out) override {
    add_other({}, {out}, [](Backend& backend, Operands views) { backend.iota(views[0]); });
  }

  void random(const View& seed, const View& offset, const View& out) override {
    add_other({seed, offset}, {out},
              [](Backend& backend, Operands views) { backend.random(views[0], views[1], views[2]); });
  }

  void gather(const View& table, int axis, const View& index, const View& values) override {
    Instruction& instruction = add(Kind::gather, {table, index}, {values});
    instruction.axis = axis;
    instruction.checks_data = !step_->is_checked;
  }

  void scatter(const View& table, int axis, const View& index, const View& values, Reducer reducer) override {
    Instruction& instruction = add(Kind::scatter, {table, index, values}, {table});
    instruction.axis = axis;
    instruction.reducer = reducer;
    // A gradient's indices have been through the forward pass.
    instruction.checks_data = !step_->is_checked && !step_->origin.backward;
  }

  void cumsum(const View& input, const View& output) override {
    add_other({input}, {output}, [](Backend& backend, Operands views) { backend.cumsum(views[0], views[1]); });
  }

  void sort(const View& keys, bool descending, const View& order) override {
    add_other({keys}, {order},
              [descending](Backend& backend, Operands views) { backend.sort(views[0], descending, views[1]); });
  }

  void max_pool(const Window& window, const View& input, const View& output, const View& positions) override {
    add_other({input}, {output, positions},
              [window](Backend& backend, Operands views) { backend.max_pool(window, views[0], views[1], views[2]); });
  }

  void average_pool(const Window& window, const View& input, const View& output) override {
    add_other({input}, {output},
              [window](Backend& backend, Operands views) { backend.average_pool(window, views[0], views[1]); });
  }

  void average_pool_backward(const Window& window, const View& output_grad, const View& input_grad) override {
    add_other({output_grad}, {input_grad}, [window](Backend& backend, Operands views) {
      backend.average_pool_backward(window, views[0], views[1]);
    });
  }

  void cross_entropy(const CrossEntropy& problem, const View& losses, const View& counted) override {
    add_other({problem.logits, problem.targets}, {problem.statistics, losses, counted},
              [problem](Backend& backend, Operands views) {
                backend.cross_entropy(rebound(problem, views), views[3], views[4]);
              })
        .checks_data = !step_->is_checked;
  }

  void cross_entropy_backward(const CrossEntropy& problem, const View& loss_grad, const View& logits_grad) override {
    add_other({problem.logits, problem.targets, problem.statistics, loss_grad}, {logits_grad},
              [problem](Backend& backend, Operands views) {
                backend.cross_entropy_backward(rebound(problem, views), views[3], views[4]);
              });
  }

  void recur(const Recurrence& r) override {
    add_other({r.projected, r.weight, r.bias, r.active, r.initial_hidden, r.initial_cell},
              {r.hidden, r.cell, r.activations},
              [r](Backend& backend, Operands views) { backend.recur(rebound(r, views)); });
  }

  // Backward does not read the projected inputs, so their memory is free long before.
  void recur_backward(const Recurrence& r, const RecurrenceGradients& g) override {
    add_other({{},
               r.weight,
               r.bias,
               r.active,
               r.initial_hidden,
               r.initial_cell,
               r.hidden,
               r.cell,
               r.activations,
               g.hidden,
               g.last_hidden,
               g.last_cell},
              {g.from_input, g.from_state, g.initial_hidden, g.initial_cell}, [r](Backend& backend, Operands views) {
                backend.recur_backward(rebound(r, views),
                                       {views[9], views[10], views[11], views[12], views[13], views[14], views[15]});
              });
  }

  void run_layer(const WholeLayer& layer, const LayerCall& call) override {
    const auto& [own, results, reserve, given, gradients] = call;
    const bool is_backward = !gradients.empty();
    std::vector<View> inputs(own.begin(), own.end());
    std::vector<View> outputs(gradients.begin(), gradients.end());
    std::vector<View>& kept = is_backward ? inputs : outputs;
    kept.insert(kept.end(), {results.output, results.last_hidden, results.last_cell, reserve});
    if (is_backward) inputs.insert(inputs.end(), {given.output, given.last_hidden, given.last_cell});
    add_other(std::move(inputs), std::move(outputs), [layer, count = own.size()](Backend& backend, Operands views) {
      const Operands rest = views.subspan(count);
      LayerCall rebound{views.first(count), {rest[0], rest[1], rest[2]}, rest[3]};
      if (rest.size() > 4) {
        rebound.given = {rest[4], rest[5], rest[6]};
        rebound.gradients = rest.last(count);
      }
      backend.run_layer(layer, rebound);
    }).takes_turns = true;
  }

  // An op's kernel calls none of these.

  std::string description() const override { unreachable(); }
  void upload(const void* /*host*/, void* /*device*/, std::size_t /*bytes*/) override { unreachable(); }
  void download(const void* /*device*/, void* /*host*/, std::size_t /*bytes*/) override { unreachable(); }
  void synchronize() override { unreachable(); }
  PreparedProduct prepare_product(int64_t /*rows*/, const View& /*right*/, bool /*with_bias*/) override {
    unreachable();
  }
  bool prefers_replay() const override { unreachable(); }
  std::function<void()> capture(std::vector<ReplayTask> /*tasks*/) override { unreachable(); }

 private:
  void call_kernel(Operands operands) {
    const Trace::Step& step = *step_;
    if (step.op->name == "transfer") {
      add(Kind::transfer, {operands[0]}, {operands[1]}).source_device = step.attributes.as<Transfer>().from;
      return;
    }
    step.op->kernel({*step.op, *this, step.attributes, operands, operands.first(step.input_count),
                     operands.subspan(step.input_count)});
    // The next op gets buffers of its own; sharing memory is the memory plan's business.
    allocator_.empty_cache();
  }

  /// Copies between an operand of the step and a temporary with its strides. It counts as a use of all the buffer.
  void copy_moving(std::size_t operand, const View& temporary, bool back) {
    const int buffer = buffer_of(step_->operands[operand]);
    const int slot = step_->offset_slots[operand];
    const View whole =
        View::dense(virtual_address(buffer), DType::u8, {static_cast<int64_t>(trace_.entries()[buffer].bytes)});
    const View offset{.dtype = DType::i64, .literal = trace_.literals()[slot], .literal_slot = slot};
    const View part = without_repeats(temporary);
    Instruction& instruction = add_other(
        {whole, offset, back ? part : View()}, {back ? whole : part}, [back](Backend& backend, Operands views) {
          const View& copy = views[back ? 2 : 3];
          const View own{views[0].data + views[1].literal->as<int64_t>(), copy.dtype, copy.shape, copy.strides};
          back ? backend.copy(copy, own) : backend.copy(own, copy);
        });
    instruction.name = back ? "store slice" : "load slice";
    instruction.device = graph_.info(whole).device;
    instruction.moves = true;
  }

  static CrossEntropy rebound(const CrossEntropy& problem, Operands views) {
    return {views[0], views[1], views[2], problem.ignore_index, problem.smoothing};
  }

  static Recurrence rebound(const Recurrence& r, Operands views) {
    return {r.kind,   r.reverse, views[0], views[1], views[2], views[3],
            views[4], views[5],  views[6], views[7], views[8]};
  }

  [[noreturn]] void unreachable() const { fail("compile", "the kernel of {} cannot be deferred", step_->op->name); }

  Instruction& add(Kind kind, std::vector<View> inputs, std::vector<View> outputs) {
    return graph_.instructions.emplace_back(Instruction{.kind = kind,
                                                        .name = step_->origin.label(),
                                                        .origin = step_->origin,
                                                        .device = step_->device,
                                                        .inputs = std::move(inputs),
                                                        .outputs = std::move(outputs),
                                                        .step = step_count_ - 1});
  }

  Instruction& add_other(std::vector<View> inputs, std::vector<View> outputs, decltype(Instruction::other) run) {
    Instruction& instruction = add(Kind::other, std::move(inputs), std::move(outputs));
    instruction.other = std::move(run);
    return instruction;
  }

  Instruction& add_program(Kind kind, const ProgramCall& call) {
    Instruction& instruction =
        add(kind, {call.inputs().begin(), call.inputs().end()}, {call.outputs().begin(), call.outputs().end()});
    instruction.program = std::make_shared<Program>(call.program);
    instruction.arithmetic = call.arithmetic;
    instruction.shape = call.shape;
    instruction.checks_data = !step_->is_checked && call.program.can_fault(call.arithmetic);
    return instruction;
  }

  Graph& graph_;
  const Trace& trace_;
  Allocator allocator_;
  const Trace::Step* step_ = nullptr;
  int step_count_ = 0;
};

}  // namespace

Graph lower(const Trace& trace) {
  using enum BufferInfo::Role;
  Graph graph;
  for (int buffer = 0; const Trace::Entry& entry : trace.entries()) {
    const bool is_held = trace.lasting(buffer++) != nullptr;
    graph.buffers.push_back({is_held ? held : temporary, entry.device});
    if (entry.outside) graph.buffers.back() = {outside, entry.device, entry.outside->is_steady()};
  }
  Lowering lowering(graph, trace);
  trace.for_each_step([&](const Trace::Step& step) { lowering.lower(step); });
  return graph;
}

}  // namespace spool::graph
