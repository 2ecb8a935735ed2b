#include "src/ir/rows_builder.h"

#include <algorithm>
#include <numeric>

#include "src/ir/loop_nest.h"

namespace spool::ir {
namespace {

/// A row that no cache holds gains nothing.
constexpr int64_t kMostRowBytes = 1 << 20;
constexpr int kMostStages = 24;

/// Each block leaves its own partial results of a reduction across the rows.
constexpr int64_t kMostTotals = 4096;

template <class Kind>
std::optional<Kernel> with_outermost_loop_first(Kind call, const LoopNest& loops) {
  if (loops.rank == 0) return std::nullopt;
  adopt_loops(call, loops);
  const View& last = call.operands.back();
  if (last.strides[0] == 0 && (last.shape.numel() > kMostTotals || 2 * call.outputs().size() > Program::kMaxOperands))
    return std::nullopt;
  return Kernel(std::move(call));
}

// Every block reads the whole weight, which therefore has to stay in some cache.
bool can_be_stage(const View& out, std::size_t weight_bytes) {
  constexpr int64_t kFewestRows = 192;
  constexpr std::size_t kMostWeightBytes = std::size_t{3} << 20;
  return out.shape.size() == 2 && out.shape[0] >= kFewestRows && weight_bytes <= kMostWeightBytes;
}

bool can_be_stage(const Matmul& matmul) {
  return (matmul.out.dtype == DType::f32 || matmul.out.dtype == DType::f16) &&
         can_be_stage(matmul.out, matmul.b.shape.numel() * sizeof(float));
}

bool can_be_stage(const Convolution& convolution) {
  constexpr std::size_t kMostWeightBytes = std::size_t{80} << 10;
  return convolution.pass != ConvolutionPass::weight && convolution.input.dtype == DType::f32 &&
         convolution.weight.dense_bytes() <= kMostWeightBytes;
}

/// The kernel in a form whose first axis can be cut, if it has one.
std::optional<Kernel> as_stage(const Kernel& kernel) {
  if (const auto* call = kernel.as<Pointwise>()) {
    const int out = static_cast<int>(call->operands.size()) - 1;
    return with_outermost_loop_first(*call, loop_nest(call->shape, call->operands, out));
  }
  if (const auto* call = kernel.as<Reduction>()) return with_outermost_loop_first(*call, reduction_loop_nest(*call));
  if (const auto* random = kernel.as<Random>())
    return Random{random->seed, random->offset, random->out.reshape({random->out.shape.numel()})};
  const auto* convolution = kernel.as<Convolution>();
  // As a matmul, even a single image can be cut. That pays unless the weight is the larger part of what it reads.
  if (convolution != nullptr && convolution->pass == ConvolutionPass::output && convolution->bounds == Bounds()) {
    const std::optional<Matmul> matmul = convolution->as_matmul();
    if (matmul && can_be_stage(*matmul) && matmul->a.shape[0] >= matmul->b.shape[0]) return *matmul;
  }
  const auto* matmul = kernel.as<Matmul>();
  const auto* integers = kernel.as<IntegerMatmul>();
  const bool fits = kernel.is<Pooling>() || (matmul != nullptr && can_be_stage(*matmul)) ||
                    (integers != nullptr && can_be_stage(integers->out, integers->b.dense_bytes())) ||
                    (convolution != nullptr && can_be_stage(*convolution));
  return fits ? std::optional(kernel) : std::nullopt;
}

}  // namespace

int64_t stage_extent(const Kernel& stage) {
  if (const Pointwise* call = stage.program()) return call->shape[0];
  if (const auto* matmul = stage.as<Matmul>()) return matmul->out.shape[0];
  if (const auto* matmul = stage.as<IntegerMatmul>()) return matmul->out.shape[0];
  if (const auto* convolution = stage.as<Convolution>()) return convolution->output.shape[0];
  return stage.is<Pooling>() ? stage.as<Pooling>()->to.shape[0] : stage.as<Random>()->out.shape[0];
}

bool has_rows(const Kernel& stage, const View& operand) {
  if (const auto* matmul = stage.as<Matmul>()) return &operand == &matmul->a || &operand == &matmul->out;
  if (const auto* matmul = stage.as<IntegerMatmul>()) return &operand == &matmul->a || &operand == &matmul->out;
  if (const auto* convolution = stage.as<Convolution>())
    return &operand == &convolution->input || &operand == &convolution->output;
  return !operand.shape.empty() && operand.shape[0] == stage_extent(stage);
}

// Whether each row of this shares memory with only the same row of the other.
bool RowsBuilder::Region::keeps_in_step(const Region& other, int64_t count) const {
  const auto end_of_first_row = [&](const Region& each) {
    return each.begin + each.span - (count - 1) * each.row_bytes(count);
  };
  return row_bytes(count) == other.row_bytes(count) &&
         std::max(end_of_first_row(*this), end_of_first_row(other)) - std::min(begin, other.begin) <= row_bytes(count);
}

auto RowsBuilder::regions_of(const Kernel& stage) -> std::vector<Region> {
  std::vector<Region> regions;
  stage.for_each_operand([&](const View& view, Access access) {
    if (!view.present()) return;
    const bool moves = has_rows(stage, view);
    regions.push_back({view.data, span_bytes(view), moves ? view.shape[0] : 0,
                       moves ? view.strides[0] * size_of(view.dtype) : 0, access != Access::read});
  });
  return regions;
}

bool RowsBuilder::is_connected(const Kernel& stage, const std::vector<Region>& regions) const {
  if (stages_.empty()) {
    const auto is_large = [](const Region& each) { return each.extent * each.stride >= int64_t{kFewestBytes}; };
    return std::ranges::any_of(regions, is_large);
  }
  return std::ranges::any_of(regions_, [&](const Region& old) {
    // Random numbers come from nowhere, and are likely to be for a result of their size.
    if (stage.is<Random>()) return old.is_written && old.extent > 0 && old.span == regions.back().span;
    return old.extent > 0 &&
           std::ranges::any_of(regions, [&](const Region& own) { return own.extent > 0 && own.overlaps(old); });
  });
}

bool RowsBuilder::add(const Kernel& kernel) {
  const bool has_weight = kernel.weight() != nullptr;
  if (size() == kMostStages || (has_weight && has_weight_)) return false;
  std::optional<Kernel> stage = as_stage(kernel);
  if (!stage) return false;
  const int64_t count = std::gcd(count_, stage_extent(*stage));
  const std::vector<Region> regions = regions_of(*stage);
  if (count < 2 || !is_connected(*stage, regions)) return false;

  const auto is_too_long = [&](const Region& each) { return each.row_bytes(count) > kMostRowBytes; };
  const auto clashes = [&](const Region& own) {
    return std::ranges::any_of(regions_, [&](const Region& old) {
      return (own.is_written || old.is_written) && own.overlaps(old) && !own.keeps_in_step(old, count);
    });
  };
  if (std::ranges::any_of(regions, clashes) || std::ranges::any_of(regions, is_too_long) ||
      std::ranges::any_of(regions_, is_too_long)) {
    return false;
  }
  stages_.push_back(std::move(*stage));
  regions_.insert(regions_.end(), regions.begin(), regions.end());
  count_ = count;
  has_weight_ |= has_weight;
  return true;
}

Rows RowsBuilder::finish() {
  int64_t bytes = 0;
  for (auto each = regions_.begin(); each != regions_.end(); ++each) {
    const auto is_same_memory = [&](const Region& earlier) { return earlier.overlaps(*each); };
    if (each->extent > 0 && std::none_of(regions_.begin(), each, is_same_memory)) bytes += each->span;
  }
  return {count_, ceil_div(bytes, count_), std::move(stages_), {}, {}};
}

}  // namespace spool::ir
