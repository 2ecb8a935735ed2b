#include "kernels/cuda/codegen/program_source.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

namespace spool::cuda {
namespace {

/// How many neighbouring elements a thread can move with one aligned access for each operand.
int vector_width(const ir::Pointwise& call, const LoopNest& loops) {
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

}  // namespace

Variant vectorize(const ir::Pointwise& call, LoopNest& loops, int most_width) {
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

std::string program_source(const Program& program, const Variant& variant, const Frame& frame) {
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
  const std::string arguments = fmt::format("Arguments<LoopArguments<{}, {}>, {}>", variant.rank, operands, frame.tail);
  return kernel_source(frame.header, definition, variant.batched != 0 ? "Batch<" + arguments + ">" : arguments,
                       frame.function + "<Program>");
}

}  // namespace spool::cuda
