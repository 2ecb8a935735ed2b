#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "kernels/cuda/codegen/source.h"
#include "src/core/reducer_identity.h"

// Turns pointwise programs, alone or under a reduction, into kernels. The source depends on dtypes, the number of loops
// and how each operand is accessed; sizes, strides and literals are arguments.

namespace spool::cuda {
namespace {

enum class Access : std::uint8_t { literal, scalar, vector };

/// All that the source depends on, apart from the program.
struct Variant {
  DType arithmetic;
  std::uint8_t width = 1;
  std::uint8_t rank = 1;
  std::uint8_t wide_index = 0;
  std::uint8_t kept_rank = 0;  // For reductions, as are the next two.
  std::uint8_t along_rows = 0;
  Formula fold = Formula::add;
  std::uint8_t stored = 0;  ///< How many outputs are written for each element.
  std::uint8_t batched = 0;
  std::array<DType, Program::kMaxOperands> dtypes = {};
  std::array<Access, Program::kMaxOperands> access = {};
};

/// How many neighbouring elements a thread can move with one aligned access for each operand.
int vector_width(const ProgramCall& call, const Loops& loops) {
  int widest = 2;
  for (int operand = 0; operand < loops.operand_count; ++operand) {
    if (loops.strides[0][operand] != 0) widest = std::max(widest, size_of(call.operands[operand].dtype));
  }
  // Or-ing keeps the lowest set bit of all, which is the largest power of two that divides them.
  std::uint64_t multiples = (16 / widest) | loops.sizes[0];
  for (int operand = 0; operand < loops.operand_count; ++operand) {
    if (loops.strides[0][operand] == 0) continue;
    if (loops.strides[0][operand] != 1) return 1;
    multiples |= std::bit_cast<std::uint64_t>(call.operands[operand].data) / size_of(call.operands[operand].dtype);
    for (int loop = 1; loop < loops.rank; ++loop) multiples |= loops.strides[loop][operand];
  }
  return 1 << std::countr_zero(multiples);
}

/// Chooses the variant, and makes the innermost loop step by its width.
Variant vectorize(const ProgramCall& call, Loops& loops, int most_width) {
  Variant variant{.arithmetic = call.arithmetic, .wide_index = needs_wide_index(loops)};
  variant.width = std::min(vector_width(call, loops), most_width);
  variant.rank = std::max(loops.rank, 1);
  loops.sizes[0] /= variant.width;
  for (int operand = 0; const View& view : call.operands) {
    const bool is_vector = variant.width > 1 && loops.strides[0][operand] != 0;
    variant.dtypes[operand] = view.literal ? call.arithmetic : view.dtype;
    variant.access[operand] = is_vector ? Access::vector : Access::scalar;
    if (view.literal) variant.access[operand] = Access::literal;
    loops.strides[0][operand++] *= variant.width;
  }
  return variant;
}

std::string_view expression_of(Formula formula) {
  constexpr std::array kExpressions{
#define SPOOL_TEXT(name, arity, domain, expression) #expression,
      SPOOL_FORMULAS(SPOOL_TEXT)
#undef SPOOL_TEXT
  };
  return kExpressions.at(static_cast<int>(formula));
}

std::string compute_body(const Program& program, DType arithmetic) {
  std::string body;
  for (int index = 0, input = 0; const Program::Step& step : program.steps) {
    std::string value;
    if (step.kind == Program::Step::Kind::input) {
      value = fmt::format("in[{}][lane]", input++);
    } else if (step.kind == Program::Step::Kind::constant) {
      value = fmt::format("bits_as<T>({}ULL)", static_cast<std::uint64_t>(number_bits(step.constant, arithmetic)));
    } else {
      const auto argument = [&](int position) { return step.arguments[std::min(position, arity(step.formula) - 1)]; };
      value = fmt::format("[](T a, T b, T c) -> T {{ return {}; }}(v{}, v{}, v{})", expression_of(step.formula),
                          argument(0), argument(1), argument(2));
    }
    body += fmt::format("    const T v{} = {};\n", index++, value);
  }
  for (int output = 0; const int step : program.outputs)
    body += fmt::format("    out[{}][lane] = v{};\n", output++, step);
  return body;
}

std::string program_source(const Program& program, const Variant& variant, std::string_view frame,
                           std::string_view tail) {
  constexpr std::array kAccessNames{"literal", "scalar", "vector"};
  const std::size_t inputs = program.inputs.size();
  const std::size_t operands = inputs + program.outputs.size();
  std::string loads;
  std::string stores;
  std::string totals;
  for (std::size_t operand = 0; operand < operands; ++operand) {
    const std::string_view type = stored_type(variant.dtypes[operand]);
    const Access access = variant.access[operand];
    if (operand < inputs) {
      loads += fmt::format("    at.read<{}, Access::{}>({}, in[{}]);\n", type,
                           kAccessNames.at(static_cast<int>(access)), operand, operand);
      continue;
    }
    const bool is_total = operand >= inputs + variant.stored;
    (is_total ? totals : stores) +=
        fmt::format("    at.write<{}, {}>({}, out[{}]);\n", type, access == Access::vector ? "kWidth" : "1", operand,
                    operand - inputs - (is_total ? variant.stored : 0));
  }
  const std::string definition = fmt::format(
      "struct Sizes {{\n"
      "  using T = {};\n"
      "  using Index = {};\n"
      "  static constexpr int kRank = {}, kKeptRank = {}, kWidth = {}, kOperands = {}, kOutputs = {}, kStored = {};\n"
      "  static constexpr bool kAlongRows = {};\n"
      "}};\n"
      "struct Program : Sizes {{\n"
      "  static constexpr T zero = 0, one = 1;\n"
      "  static void load(const Cursor<Program>& at, T (*in)[kWidth]) {{\n{}  }}\n"
      "  static void compute(const T (*in)[kWidth], T (*out)[kWidth], int lane) {{\n{}  }}\n"
      "  static void store(const Cursor<Program>& at, const T (*out)[kWidth]) {{\n{}  }}\n"
      "  static void store_totals(const Cursor<Program>& at, const T (*out)[kWidth]) {{\n{}  }}\n"
      "  static T fold(T a, T b) {{ return {}; }}\n"
      "}};",
      stored_type(variant.arithmetic), index_type(variant.wide_index != 0), variant.rank, variant.kept_rank,
      variant.width, operands, program.outputs.size(), variant.stored, variant.along_rows != 0, loads,
      compute_body(program, variant.arithmetic), stores, totals, expression_of(variant.fold));
  const std::string arguments = fmt::format("Arguments<LoopArguments<{}, {}>, {}>", variant.rank, operands, tail);
  return kernel_source(fmt::format("{}.cuh", frame), definition,
                       variant.batched != 0 ? "Batch<" + arguments + ">" : arguments,
                       fmt::format("{}<Program>", frame));
}

int64_t round_up_to_power_of_two(int64_t count) { return static_cast<int64_t>(std::bit_ceil<std::uint64_t>(count)); }

KernelLaunch plan_pointwise(const ProgramCall& call, bool batched) {
  Loops loops = plan_loops(call.shape, call.operands, static_cast<int>(call.operands.size()) - 1);
  Variant variant = vectorize(call, loops, 8);
  variant.stored = call.outputs().size();
  variant.batched = batched ? 1 : 0;
  KernelLaunch launch{
      PlanKey('p', call.program.digest, variant),
      [&program = call.program, variant] { return program_source(program, variant, "pointwise", "PointwiseTail"); },
      ceil_div(loops.count(), kBlockThreads)};
  append_loops(launch, loops, natural_order(loops), call.operands, call.arithmetic);
  launch.append_argument(PointwiseTail{loops.count()});
  return launch;
}

}  // namespace

KernelLaunch plan_pointwise(const ProgramCall& call) { return plan_pointwise(call, false); }

std::vector<KernelLaunch> plan_pointwise_batch(std::span<const ProgramCall> calls) {
  constexpr std::size_t kWords = kArgumentBytes / sizeof(int64_t);
  std::vector<KernelLaunch> launches;
  for (const ProgramCall& call : calls) {
    KernelLaunch next = plan_pointwise(call, true);
    const auto shared = std::ranges::find_if(launches, [&](const KernelLaunch& launch) {
      return launch.key.bytes() == next.key.bytes() && launch.arguments.size() + next.arguments.size() <= kWords;
    });
    if (shared == launches.end()) {
      launches.push_back(std::move(next));
      continue;
    }
    shared->arguments.insert(shared->arguments.end(), next.arguments.begin(), next.arguments.end());
    shared->blocks = std::max(shared->blocks, next.blocks);
    ++shared->grid_rows;
  }
  for (KernelLaunch& launch : launches) launch.arguments.resize(kWords);
  return launches;
}

KernelLaunch plan_reduce(const ProgramCall& call, Reducer reducer, double scale, const ReductionResources& resources) {
  // A thread's totals go through shared memory, of which a block has 48 KiB.
  const int64_t lane_bytes = (std::ssize(call.program.outputs) - call.stored_outputs) * size_of(call.arithmetic);
  Loops loops = plan_reduction_loops(call);
  Variant variant = vectorize(call, loops, static_cast<int>(std::bit_floor<std::uint64_t>(128 / lane_bytes)));
  const auto is_kept = [&](int loop) { return loops.strides[loop][loops.operand_count - 1] != 0; };
  std::vector<int> order = natural_order(loops);
  std::ranges::sort(order, {}, [&](int loop) { return std::pair(!is_kept(loop), loop); });
  variant.kept_rank = std::ranges::count_if(order, is_kept);
  variant.along_rows = is_kept(0) ? 0 : 1;
  variant.fold = formula_of(reducer);
  variant.stored = call.stored_outputs;

  ReduceTail tail{.kept_count = 1,
                  .reduced_count = 1,
                  .reducing_threads = 1,
                  .identity = number_bits(reduction_identity(reducer, call.arithmetic), call.arithmetic),
                  .scale = number_bits(scale, call.arithmetic),
                  .partials = nullptr,
                  .finished = resources.counters};
  for (const int loop : order) (is_kept(loop) ? tail.kept_count : tail.reduced_count) *= loops.sizes[loop];
  // A block reads at least 256 bytes in a row, if there are that many, and gives its other threads to the reduction.
  constexpr int64_t kElementsPerThread = 4;
  const int64_t side_by_side =
      is_kept(0) ? std::min<int64_t>(round_up_to_power_of_two(tail.kept_count), 64 / variant.width) : 1;
  tail.reducing_threads = std::min(round_up_to_power_of_two(ceil_div(tail.reduced_count, kElementsPerThread)),
                                   kBlockThreads / side_by_side);

  KernelLaunch launch{
      PlanKey('r', call.program.digest, variant),
      [&program = call.program, variant] { return program_source(program, variant, "reduce", "ReduceTail"); },
      ceil_div(tail.kept_count, kBlockThreads / tail.reducing_threads)};
  const int64_t wanted_blocks = std::min(4 * resources.multiprocessors, kReductionCounters);
  const int64_t worthwhile_rows = tail.reduced_count / (tail.reducing_threads * 2 * kElementsPerThread);
  launch.grid_rows = std::max<int64_t>(std::min(wanted_blocks / launch.blocks, worthwhile_rows), 1);
  if (launch.grid_rows > 1)
    tail.partials = resources.make_scratch(launch.grid_rows * tail.kept_count * variant.width * lane_bytes);
  append_loops(launch, loops, order, call.operands, call.arithmetic);
  launch.append_argument(tail);
  return launch;
}

}  // namespace spool::cuda
