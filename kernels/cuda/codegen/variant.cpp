#include "kernels/cuda/codegen/variant.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "kernels/cuda/codegen/source.h"
#include "src/ir/reducer_identity.h"

// Operand i is the variable `vi`. Each sweep starts again from the inputs, and only the last one stores anything, so no
// sweep reads what another has written. The compiler drops what a sweep does not need.

namespace spool::cuda {
namespace {

using Role = Variant::Operand::Role;

std::string_view expression_of(Formula formula) {
  constexpr std::array kExpressions{
#define SPOOL_TEXT(name, arity, domain, expression) #expression,
      SPOOL_FORMULAS(SPOOL_TEXT)
#undef SPOOL_TEXT
  };
  return kExpressions.at(static_cast<int>(formula));
}

std::uint64_t bits_of(Number number, DType arithmetic) { return number_bits(number, arithmetic); }

std::string stage_function(int stage, const Program& program, DType arithmetic) {
  std::vector<std::string> parameters;
  std::string body;
  for (int index = 0; const Program::Step& step : program.steps) {
    std::string value;
    if (step.kind == Program::Step::Kind::input) {
      value = fmt::format("in{}[lane]", index);
      parameters.push_back(fmt::format("const V& in{}", index));
    } else if (step.kind == Program::Step::Kind::constant) {
      value = fmt::format("bits_as<T>({}ULL)", bits_of(step.constant, arithmetic));
    } else {
      const auto argument = [&](int position) { return step.arguments[std::min(position, arity(step.formula) - 1)]; };
      value = fmt::format("[](T a, T b, T c) -> T {{ return {}; }}(s{}, s{}, s{})", expression_of(step.formula),
                          argument(0), argument(1), argument(2));
    }
    body += fmt::format("    const T s{} = {};\n", index++, value);
  }
  for (int output = 0; const int step : program.outputs) {
    parameters.push_back(fmt::format("V& out{}", output));
    body += fmt::format("    out{}[lane] = s{};\n", output++, step);
  }
  return fmt::format(
      "static __forceinline__ void stage{}({}) {{\n"
      "#pragma unroll\n"
      "  for (int lane = 0; lane < kWidth; ++lane) {{\n{}  }}\n"
      "}}\n",
      stage, fmt::join(parameters, ", "), body);
}

/// Writes the functions `fetch` and `run`.
class Writer {
 public:
  explicit Writer(const Variant& variant) : variant_(variant) {
    for (std::size_t index = 0; index < variant.stages.size(); ++index) {
      const Variant::Stage& stage = variant.stages[index];
      const std::size_t inputs = variant.programs[index]->inputs.size();
      const std::size_t stored_end = inputs + stage.stored_outputs;
      const std::size_t end = inputs + variant.programs[index]->outputs.size();
      const std::span all = stage.operands;
      stages_.push_back({stage, index, all.first(inputs), all.subspan(inputs, stage.stored_outputs),
                         all.subspan(stored_end, end - stored_end), all[end]});
    }
  }

  std::string text() {
    load_inputs();
    const int last_sweep = variant_.last_sweep();
    finish(0);
    for (int phase = 0; phase <= last_sweep; phase += 2) {
      sweep(phase, phase == last_sweep);
      finish(phase + 1);
    }
    if (!row_stores_.empty()) run_ += fmt::format("  if (!frame.stores_for_row()) return;\n{}", row_stores_);
    return fmt::format(
        "struct Fetched {{\n{}}};\n"
        "static __forceinline__ Fetched fetch(const Cursor<Program>& at) {{\n  return {{{}}};\n}}\n"
        "template <class Frame>\n"
        "static __forceinline__ void run(Frame& frame) {{\n{}}}\n",
        members_, fmt::join(fetches_, ", "), run_);
  }

 private:
  using Numbers = std::span<const std::uint8_t>;

  struct Stage : Variant::Stage {
    std::size_t index;
    Numbers inputs;
    Numbers stored;
    Numbers results;
    int scale;
  };

  std::string packet_of(int number) const {
    const Variant::Operand& operand = variant_.operands[number];
    return fmt::format("{}, {}", stored_type(operand.dtype), variant_.lanes_of(operand));
  }

  void load_inputs() {
    for (int number = 0; const Variant::Operand& operand : variant_.operands) {
      if (operand.role == Role::literal) {
        run_ += fmt::format("  const V v{0} = literal(frame.start, {0});\n", number);
      } else if (operand.role == Role::input && !operand.moves) {
        run_ += fmt::format("  const V v{0} = unpacked<T, kWidth>(load<{1}>(frame.start, {0}));\n", number,
                            packet_of(number));
      } else if (operand.role == Role::input) {
        members_ += fmt::format("  Packet<{}> p{};\n", packet_of(number), number);
        fetches_.push_back(fmt::format("load<{}>(at, {})", packet_of(number), number));
        unpacking_ += fmt::format("  const V v{0} = unpacked<T, kWidth>(fetched.p{0});\n", number);
      }
      ++number;
    }
  }

  /// What is to be reduced goes to the variables `ti`.
  std::string call(const Stage& stage) const {
    std::vector<std::string> arguments;
    for (const int number : stage.inputs) arguments.push_back(fmt::format("v{}", number));
    for (const int number : stage.stored) arguments.push_back(fmt::format("v{}", number));
    for (const int number : stage.results) arguments.push_back(fmt::format("t{}", number));
    std::string text =
        fmt::format("  V {};\n  stage{}({});\n", fmt::join(std::span(arguments).subspan(stage.inputs.size()), ", "),
                    stage.index, fmt::join(arguments, ", "));
    for (const int number : stage.stored) text += rounding(number);
    return text;
  }

  std::string rounding(int number) const {
    const Variant::Operand& output = variant_.operands[number];
    if (!output.is_reread || output.dtype == variant_.loops.arithmetic) return "";
    return fmt::format("  v{0} = as_stored<{1}>(v{0});\n", number, stored_type(output.dtype));
  }

  std::string stores(Numbers outputs, std::string_view cursor) const {
    std::string text;
    for (const int number : outputs) {
      if (variant_.operands[number].role == Role::output)
        text += fmt::format("  store<{0}>({1}, {2}, v{2});\n", packet_of(number), cursor, number);
    }
    return text;
  }

  std::string total_type(const Stage& stage) const {
    if (stage.precedes_center) return "SquaredDeviations<Program>";
    const DType arithmetic = variant_.loops.arithmetic;
    return fmt::format("Fold<Program, Reducer({}), {}ULL>", static_cast<int>(stage.reducer),
                       bits_of(reduction_identity(stage.reducer, arithmetic), arithmetic));
  }

  void sweep(int phase, bool is_last) {
    std::string body = unpacking_;
    std::vector<std::string> totals;
    for (const Stage& stage : stages_) {
      if (stage.is_per_row || stage.phase > phase) continue;
      if (!stage.precedes_center) body += call(stage);
      if (is_last) body += stores(stage.stored, "at");
      for (const int number : stage.phase == phase ? stage.results : Numbers()) {
        const std::string& total = totals.emplace_back(fmt::format("total{}", number));
        run_ += fmt::format("  {} {};\n", total_type(stage), total);
        body += stage.precedes_center ? fmt::format("  {}.add(v{});\n", total, stage.inputs[0])
                                      : fmt::format("  {}.add(t{});\n", total, number);
      }
    }
    run_ += fmt::format("  frame.sweep([&](const auto& at, const Fetched& fetched) {{\n{}  }});\n", body);
    if (!totals.empty()) run_ += fmt::format("  if (!frame.gather({})) return;\n", fmt::join(totals, ", "));
  }

  /// Computes what there is one of for each row in a phase.
  void finish(int phase) {
    for (const Stage& stage : stages_) {
      if (stage.is_per_row && stage.phase == phase) {
        run_ += call(stage);
        row_stores_ += stores(stage.stored, "frame.start");
      }
      if (stage.phase + 1 != phase) continue;
      for (const int number : stage.results) {
        const std::string center = stage.precedes_center ? fmt::format(", v{}", stage.inputs[1]) : "";
        run_ += fmt::format("  V v{0} = total{0}.result(v{1}{2});\n{3}", number, stage.scale, center, rounding(number));
      }
      row_stores_ += stores(stage.results, "frame.start");
    }
  }

  const Variant& variant_;
  std::vector<Stage> stages_;
  std::string members_;
  std::vector<std::string> fetches_;
  std::string unpacking_;
  std::string run_;
  std::string row_stores_;
};

}  // namespace

int Variant::last_sweep() const {
  int last = 0;
  for (const Stage& stage : stages) last = std::max<int>(last, stage.is_per_row ? 0 : stage.phase);
  return last;
}

void Variant::add_to(CacheKey& key) const {
  key.add(loops);
  key.add(stages.size());
  for (const Program* program : programs) key.add(program->digest);
  for (const Stage& stage : stages) key.add(stage);
  for (const Operand& operand : operands) key.add(operand);
}

std::string program_source(const Variant& variant, const Frame& frame) {
  const Variant::Loops& loops = variant.loops;
  std::string stages;
  for (int index = 0; const Program* program : variant.programs)
    stages += stage_function(index++, *program, loops.arithmetic);
  const std::string definition = fmt::format(
      "struct Program {{\n"
      "using T = {};\n"
      "using Index = {};\n"
      "static constexpr int kRank = {}, kKeptRank = {}, kWidth = {}, kOperands = {}, kTurns = {};\n"
      "static constexpr bool kAlongRows = {}, kHoldsRow = {}, kMaySplit = {};\n"
      "static constexpr T zero = 0, one = 1;\n"
      "using V = Lanes<T, kWidth>;\n"
      "{}{}}};",
      stored_type(loops.arithmetic), index_type(loops.wide_index), loops.rank, loops.kept_rank, loops.width,
      variant.operands.size(), loops.turns, loops.along_rows, loops.holds_row, variant.last_sweep() == 0, stages,
      Writer(variant).text());
  std::string arguments =
      fmt::format("Arguments<LoopArguments<{}, {}>, {}>", loops.rank, variant.operands.size(), frame.tail);
  if (frame.batch_bytes > 0) arguments = fmt::format("Batch<{}, {}>", arguments, frame.batch_bytes);
  return kernel_source(frame.header, definition, arguments, frame.function + "<Program>");
}

}  // namespace spool::cuda
