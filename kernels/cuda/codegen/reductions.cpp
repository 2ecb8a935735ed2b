#include <algorithm>
#include <bit>

#include "kernels/cuda/codegen/programs.h"

// Launches of device/reduce.cuh.

namespace spool::cuda {
namespace {

int64_t round_up_to_power_of_two(int64_t count) { return static_cast<int64_t>(std::bit_ceil<std::uint64_t>(count)); }

/// How the threads of a block share the work of some stages.
class ReducePlan {
 public:
  /// `leader` is one of the stages that reduce.
  ReducePlan(Wiring& wiring, const ir::Reduction& leader) : wiring_(wiring) {
    const auto elements = [](const View& view) { return without_repeats(view).shape.numel(); };
    wiring.merge_loops(leader.shape, *std::ranges::max_element(leader.inputs(), {}, elements));
    // Totals go through shared memory, of which a block has 48 KiB.
    constexpr int kMostTotalBytes = 32;
    wiring.vectorize(kMostTotalBytes / size_of(leader.arithmetic));
    const auto is_kept = [&](int loop) { return wiring.moves_along(leader.operands.back(), loop); };
    split_ = split_loops(wiring.loops, is_kept);
    wiring.take_turns(std::span(split_.order).subspan(split_.leading_rank));

    Variant::Loops& loops = wiring.variant.loops;
    loops.kept_rank = split_.leading_rank;
    loops.along_rows = !is_kept(0);
    // A block reads at least 64 elements in a row, if there are that many, and gives its other threads to the
    // reduction.
    const int64_t side_by_side =
        loops.along_rows ? 1 : std::min<int64_t>(round_up_to_power_of_two(split_.leading_count), 64 / loops.width);
    sharing_ =
        std::min(round_up_to_power_of_two(ceil_div(split_.rest_count, loops.turns)), kBlockThreads / side_by_side);
    blocks_ = ceil_div(split_.leading_count, kBlockThreads / sharing_);
    trips_ = ceil_div(split_.rest_count, sharing_ * loops.turns);
    loops.holds_row = wiring.variant.last_sweep() > 0 && trips_ == 1;
  }

  /// Whether several sweeps are better off in one launch, where no row can be split, than in a launch each.
  bool suits_one_launch(int multiprocessors) const {
    // A block that takes columns has few threads for each.
    return blocks_ >= multiprocessors || trips_ <= (wiring_.variant.loops.along_rows ? 64 : 4);
  }

  KernelLaunch launch(const ReductionResources& resources) const {
    KernelLaunch launch = wiring_.launch({"reduce.cuh", "reduce", "ReduceTail"}, split_.order);
    launch.blocks = blocks_;
    if (wiring_.variant.last_sweep() == 0) {
      const int64_t wanted_blocks = std::min(4 * resources.multiprocessors, kReductionCounters);
      launch.grid_rows = std::max<int64_t>(std::min(wanted_blocks / blocks_, trips_ / 2), 1);
    }
    void* partials = launch.grid_rows > 1 ? resources.make_scratch(partial_bytes(launch.grid_rows)) : nullptr;
    launch.append_argument(ReduceTail{split_.leading_count, split_.rest_count, sharing_, partials, resources.counters});
    return launch;
  }

 private:
  /// See device/totals.cuh.
  std::size_t partial_bytes(int64_t grid_rows) const {
    const Variant& variant = wiring_.variant;
    const int results = variant.loops.along_rows ? 1 : variant.loops.width;
    std::size_t bytes = 0;
    for (std::size_t index = 0; const Variant::Stage& stage : variant.stages) {
      const int64_t numbers = grid_rows * split_.leading_count * (stage.precedes_center ? 2 * results + 1 : results);
      const std::size_t totals = variant.programs[index++]->outputs.size() - stage.stored_outputs;
      bytes += totals * ceil_div(numbers * size_of(variant.loops.arithmetic), 16) * 16;
    }
    return bytes;
  }

  Wiring& wiring_;
  SplitLoops split_;
  int64_t sharing_;
  int64_t blocks_;
  int64_t trips_;  ///< How often a thread fetches, if a block takes whole rows.
};

/// One sweep of a chain, and what follows from its results. The later ones read what it stores.
KernelLaunch sweep_launch(const ir::Chain& chain, int phase, const ReductionResources& resources) {
  Wiring wiring(chain.stages[0].arithmetic);
  const ir::Chain::Stage* leader = nullptr;
  for (const ir::Chain::Stage& stage : chain.stages) {
    if (stage.place.phase / 2 != phase / 2) continue;
    ir::Chain::Place place = stage.place;
    place.phase -= phase;
    place.private_outputs = 0;
    wiring.add(stage, place);
    if (leader == nullptr || !leader->reduces()) leader = &stage;
  }
  return leader->reduces() ? ReducePlan(wiring, *leader).launch(resources)
                           : pointwise_launch(wiring, leader->operands.back());
}

}  // namespace

KernelLaunch reduce_launch(const ir::Reduction& call, const ReductionResources& resources) {
  Wiring wiring(call.arithmetic);
  wiring.add(call);
  return ReducePlan(wiring, call).launch(resources);
}

std::vector<KernelLaunch> chain_launches(const ir::Chain& chain, const ReductionResources& resources) {
  Wiring wiring(chain.stages[0].arithmetic);
  for (const ir::Chain::Stage& stage : chain.stages) wiring.add(stage, stage.place);
  const ReducePlan whole(wiring, *std::ranges::find_if(chain.stages, &ir::Chain::Stage::reduces));
  const int last_sweep = wiring.variant.last_sweep();
  std::vector<KernelLaunch> launches;
  if (last_sweep == 0 || whole.suits_one_launch(resources.multiprocessors)) {
    launches.push_back(whole.launch(resources));
  } else {
    for (int phase = 0; phase <= last_sweep; phase += 2) launches.push_back(sweep_launch(chain, phase, resources));
  }
  return launches;
}

}  // namespace spool::cuda
