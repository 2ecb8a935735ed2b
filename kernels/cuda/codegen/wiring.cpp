#include "kernels/cuda/codegen/wiring.h"

#include <algorithm>
#include <bit>

namespace spool::cuda {
namespace {

using Role = Variant::Operand::Role;

constexpr int kAccessBytes = 16;

}  // namespace

int Wiring::add_operand(Role role, const View& view) {
  const DType arithmetic = variant.loops.arithmetic;
  const int number = static_cast<int>(sources_.size());
  variant.operands.push_back({view.literal ? Role::literal : role, view.literal ? arithmetic : view.dtype});
  sources_.push_back(
      {&view, view.literal ? number_bits(*view.literal, arithmetic) : std::bit_cast<int64_t>(view.data), number});
  return number;
}

// The latest such operand before `end`. Literals are kept apart, so that the source does not depend on their values.
auto Wiring::find(const View& view, std::size_t end) const -> const Source* {
  while (view.present() && end-- > 0) {
    if (sources_[end].view != nullptr && is_same(*sources_[end].view, view)) return &sources_[end];
  }
  return nullptr;
}

void Wiring::add(const ir::Pointwise& call, const ir::Chain::Place& place) {
  Variant::Stage stage{.stored_outputs = static_cast<std::uint8_t>(call.outputs().size()),
                       .phase = place.phase,
                       .is_per_row = place.is_per_row,
                       .precedes_center = place.precedes_center};
  const std::size_t earlier = sources_.size();
  auto* number = stage.operands.data();
  for (const View& input : call.inputs()) {
    const Source* known = find(input, earlier);
    *number = known != nullptr ? known - sources_.data() : add_operand(Role::input, input);
    variant.operands[*number++].is_reread = known != nullptr;
  }
  for (int index = 0; const View& output : call.outputs()) {
    if (const Source* known = find(output, earlier)) {
      Role& overwritten = variant.operands[known - sources_.data()].role;
      if (overwritten == Role::output) overwritten = Role::unstored_output;
    }
    *number++ =
        add_operand((place.private_outputs >> index++ & 1U) != 0 ? Role::unstored_output : Role::output, output);
  }
  variant.stages.push_back(stage);
  variant.programs.push_back(&*call.program);
}

void Wiring::add(const ir::Reduction& call, const ir::Chain::Place& place) {
  add(static_cast<const ir::Pointwise&>(call), place);
  if (call.results().empty()) return;
  Variant::Stage& stage = variant.stages.back();
  stage.stored_outputs = call.stored_outputs;
  stage.reducer = call.reducer;
  stage.operands.at(call.operands.size()) = sources_.size();
  variant.operands.push_back({Role::literal, call.arithmetic});
  sources_.push_back({nullptr, number_bits(call.scale, call.arithmetic), 0});
}

// Operands that lie alike share a column, since a chain may have more operands than the loops have columns.
void Wiring::merge_loops(const Shape& shape, const View& leader) {
  Views layouts{leader};
  for (Source& source : sources_) {
    if (source.view == nullptr) continue;
    const auto found = std::ranges::find_if(layouts, [&](const View& other) {
      return other.shape == source.view->shape && other.strides == source.view->strides;
    });
    source.column = static_cast<int>(found - layouts.begin());
    if (found == layouts.end()) layouts.push_back(*source.view);
  }
  loops = loop_nest(shape, layouts, 0);
}

bool Wiring::moves_along(const View& operand, int loop) const {
  return stride(*std::ranges::find(sources_, &operand, &Source::view), loop) != 0;
}

// The smallest elements get a whole access. Larger ones then take two, and no more than that.
void Wiring::vectorize(int most_width) {
  // Or-ing keeps the lowest set bit of all, which is the largest power of two that divides them.
  std::uint64_t multiples = most_width | loops.sizes[0];
  int smallest = kAccessBytes / 2;
  for (const Source& source : sources_) {
    if (stride(source, 0) == 0) continue;
    const int size = size_of(source.view->dtype);
    std::uint64_t offsets = static_cast<std::uint64_t>(source.word) / size;
    for (int loop = 1; loop < loops.rank; ++loop) offsets |= stride(source, loop);
    if (offsets * size % kAccessBytes != 0) multiples |= offsets;
    multiples |= stride(source, 0) == 1 ? 2 * kAccessBytes / size : 1;
    smallest = std::min(smallest, size);
  }
  const int width = 1 << std::countr_zero(multiples | kAccessBytes / smallest);

  variant.loops.width = width;
  variant.loops.rank = std::max(loops.rank, 1);
  variant.loops.wide_index = needs_wide_index(loops);
  for (std::size_t number = 0; number < sources_.size(); ++number)
    variant.operands[number].is_vector = width > 1 && stride(sources_[number], 0) != 0;
  loops.sizes[0] /= width;
  for (int64_t& step : loops.strides[0]) step *= width;
}

void Wiring::take_turns(std::span<const int> turning_loops) {
  constexpr int kMostTurns = 4;
  constexpr int kMostLoadsInFlight = 12;  // With more, two blocks would not fit in the registers.
  int loads = 0;
  for (std::size_t number = 0; number < sources_.size(); ++number) {
    Variant::Operand& operand = variant.operands[number];
    if (operand.role != Role::input) continue;
    operand.moves = std::ranges::any_of(turning_loops, [&](int loop) { return stride(sources_[number], loop) != 0; });
    const int bytes = variant.lanes_of(operand) * size_of(operand.dtype);
    if (operand.moves) loads += static_cast<int>(ceil_div(bytes, kAccessBytes));
  }
  variant.loops.turns = std::bit_floor<unsigned>(std::clamp(kMostLoadsInFlight / std::max(loads, 1), 1, kMostTurns));
}

KernelLaunch Wiring::launch(const Frame& frame, std::span<const int> order) const {
  KernelLaunch launch{CacheKey(frame.batch_bytes),
                      [variant = variant, frame] { return program_source(variant, frame); }};
  variant.add_to(launch.key);
  launch.key.add_text(frame.function);
  std::vector<int64_t>& words = launch.arguments;
  words.reserve((order.size() + 1) * (sources_.size() + 1) + sizeof(ReduceTail) / sizeof(int64_t));
  for (const int loop : order) words.push_back(loops.sizes[loop]);
  for (const Source& source : sources_) {
    words.push_back(source.word);
    for (const int loop : order) words.push_back(stride(source, loop));
  }
  return launch;
}

}  // namespace spool::cuda
