#include <algorithm>
#include <optional>

#include "src/compile/graph/def_use.h"
#include "src/compile/graph/program_editor.h"
#include "src/compile/passes/passes.h"

// y = f(x); ...; g(x, y)   becomes   y = f(x); ...; g(x, f(x))
//
// The gradient of a norm and a ReLU reads the norm's input, and so can tell from that where the ReLU's result was zero.
// Its second sweep then masks the incoming gradient again, so that the first need not store it.

namespace spool::graph {
namespace {

/// Whether it takes about as long as an element takes to come from a GPU's memory.
bool hides_behind_a_load(const Program& program) {
  using enum Formula;
  constexpr std::array kSingleInstructions{negate, abs,       relu,     round_to_bf16, round_to_f16,
                                           add,    subtract,  multiply, maximum,       minimum,
                                           equal,  not_equal, less,     less_equal,    where};
  constexpr int kMostSteps = 14;
  int steps = 0;
  for (const Program::Step& step : program.steps) {
    if (step.kind != Program::Step::Kind::formula) continue;
    if (std::ranges::count(kSingleInstructions, step.formula) == 0) return false;
    ++steps;
  }
  return steps <= kMostSteps;
}

/// Instructions are changed where they stand, so that each sees what became of those before it.
class LoadSparing {
 public:
  explicit LoadSparing(Graph& graph) : graph_(graph), uses_(graph) {
    for (int buffer = 0; buffer < std::ssize(graph.buffers); ++buffer)
      reads_.push_back(std::ssize(uses_[buffer].reads));
  }

  /// Returns whether it has spared the instruction a load.
  bool rewrite(int position) {
    Instruction& reader = graph_.instructions[position];
    for (const View& input : reader.kernel.program()->inputs()) {
      const std::optional<Instruction> again = computation_of(input, position);
      if (!again || !pays(*again->kernel.program(), input, position)) continue;
      ProgramEditor editor(reader);
      editor.append(*again);
      editor.append(reader);
      editor.keep_outputs([&](const View& output) { return !is_same(output, input); });
      Instruction joined = editor.finish();
      if (!joined.kernel.program()->program->can_run()) continue;
      joined.name = reader.name;
      count_reads(reader, -1);
      count_reads(joined, +1);
      reader = std::move(joined);
      return true;
    }
    return false;
  }

 private:
  /// Fewer stay in a GPU's cache.
  static constexpr int64_t kFewestBytes = 1 << 20;
  /// How many instructions apart two are still neighbours.
  static constexpr int kNear = 8;

  static bool has_every_element(const View& view, const Shape& shape) {
    return view.present() && without_repeats(view).shape.numel() == shape.numel();
  }

  void count_reads(const Instruction& instruction, int change) {
    instruction.for_each_view([&](const View& view, bool written) { reads_[buffer_of(view)] += written ? 0 : change; });
  }

  /// A pointwise instruction that computes just this input of the one at `position`, and could do so there.
  std::optional<Instruction> computation_of(const View& input, int position) const {
    const Instruction& reader = graph_.instructions[position];
    const ir::Pointwise& call = *reader.kernel.program();
    if (!has_every_element(input, call.shape) || span_bytes(input) < kFewestBytes ||
        !ProgramEditor::can_forward(input.dtype, call.arithmetic)) {
      return std::nullopt;
    }
    const std::optional<int> source = uses_.definition(input);
    if (!source) return std::nullopt;
    const Instruction& writer = graph_.instructions[*source];
    const ir::Pointwise* written = writer.kernel.program();
    if (written == nullptr || writer.checks_data || writer.device != reader.device || written->shape != call.shape ||
        written->arithmetic != call.arithmetic) {
      return std::nullopt;
    }
    ProgramEditor editor(writer);
    editor.append(writer);
    editor.keep_outputs([&](const View& output) { return is_same(output, input); });
    Instruction part = editor.finish();
    const auto* alone = part.kernel.as<ir::Pointwise>();
    const auto is_at_hand = [&](const View& view) {
      const bool outlives_its_use = has_every_element(view, call.shape) && uses_[view].last() + kNear < position;
      return !uses_.is_written(view, *source, position + 1) && !outlives_its_use;
    };
    if (alone == nullptr || !hides_behind_a_load(*alone->program) || !std::ranges::all_of(alone->inputs(), is_at_hand))
      return std::nullopt;
    return part;
  }

  bool pays(const ir::Pointwise& again, const View& input, int position) const {
    const ir::Pointwise& call = *graph_.instructions[position].kernel.program();
    const bool spares_the_store = graph_.is_temporary(input) && reads_[buffer_of(input)] == 1;
    int64_t gain = span_bytes(input) * (spares_the_store ? 2 : 1);
    bool may_share_loads = true;
    for (const View& view : again.inputs()) {
      const auto is_this = [&](const View& other) { return is_same(other, view); };
      if (!has_every_element(view, call.shape) || std::ranges::any_of(call.inputs(), is_this)) continue;
      gain -= span_bytes(view);
      may_share_loads = may_share_loads && is_reduced_soon(view, position);
    }
    return gain > 0 || (gain == 0 && may_share_loads);
  }

  /// If so, `chain_reductions` is likely to make one load serve both.
  bool is_reduced_soon(const View& view, int position) const {
    return std::ranges::any_of(uses_[view].reads, [&](int other) {
      return other > position && other <= position + kNear && graph_.instructions[other].kernel.is<ir::Reduction>();
    });
  }

  Graph& graph_;
  DefUse uses_;
  std::vector<int64_t> reads_;  ///< By buffer, as they are now.
};

}  // namespace

void spare_loads(Graph& graph) {
  const auto is_candidate = [](const Instruction& each) {
    return each.kernel.program() != nullptr && !each.checks_data && each.traits().has_spare_arithmetic;
  };
  if (std::ranges::none_of(graph.instructions, is_candidate)) return;
  LoadSparing rules(graph);
  for (int position = 0; position < std::ssize(graph.instructions); ++position) {
    for (bool goes_on = is_candidate(graph.instructions[position]); goes_on;) goes_on = rules.rewrite(position);
  }
  remove_dead_code(graph);
}

}  // namespace spool::graph
