#include <bit>
#include <utility>

#include <fmt/format.h>

#include "kernels/cuda/codegen/programs.h"
#include "src/ir/philox.h"

// Launches of the kernels that are written out under device/, and only instantiated here.

namespace spool::cuda {
namespace {

KernelLaunch instantiate(std::string_view header, std::string argument_type, std::string function, int64_t threads) {
  CacheKey key;
  key.add_text(function);
  return {std::move(key),
          [header, argument_type = std::move(argument_type), function = std::move(function)] {
            return kernel_source(header, "", argument_type, function);
          },
          ceil_div(threads, kBlockThreads)};
}

/// How many elements of dense rows of this length a thread can move at once. The first view's get up to 16 bytes.
int dense_width(int64_t length, std::initializer_list<const View*> views) {
  std::uint64_t multiples = std::min(16 / size_of((*views.begin())->dtype), 8) | length;
  for (const View* view : views) multiples |= std::bit_cast<std::uint64_t>(view->data) % 16 / size_of(view->dtype);
  return 1 << std::countr_zero(multiples);
}

KernelLaunch indexed_launch(std::string_view function, const View& table, int axis, const View& index,
                            const View& values, bool in_order) {
  const LoopNest loops = indexed_loop_nest(table, axis, index, values);
  const auto is_spread = [&](int loop) { return !in_order || loops.strides[loop][kIndexedTable] != 0; };
  const auto [order, spread_rank, threads, turns] = split_loops(loops, is_spread);
  const std::string type =
      fmt::format("Indexed<{}, {}, {}, {}, {}>", stored_type(table.dtype), stored_type(index.dtype),
                  index_type(needs_wide_index(loops)), order.size(), spread_rank);
  KernelLaunch launch = instantiate("indexing.cuh", type + "::Input", fmt::format("{}::{}", type, function), threads);
  for (const int loop : order) launch.arguments.push_back(loops.sizes[loop]);
  for (int operand = 0; const View* view : {&values, &index, &table}) {
    launch.arguments.push_back(std::bit_cast<int64_t>(view->data));
    for (const int loop : order) launch.arguments.push_back(loops.strides[loop][operand]);
    ++operand;
  }
  launch.append_argument(IndexedTail{threads, turns, table.shape[axis], table.strides[axis]});
  return launch;
}

}  // namespace

KernelLaunch iota_launch(const View& out) {
  KernelLaunch launch = instantiate("generators.cuh", "FillArguments", "iota", out.shape.numel());
  launch.append_argument(FillArguments{out.data, out.shape.numel(), {}, {}});
  return launch;
}

KernelLaunch random_launch(const View& seed, const View& offset, const View& out) {
  KernelLaunch launch =
      instantiate("generators.cuh", "FillArguments", fmt::format("fill_random<{}>", stored_type(out.dtype)),
                  ceil_div(static_cast<int64_t>(out.dense_bytes()), sizeof(PhiloxBlock)));
  const auto source = [](const View& view) {
    return IntegerSource{view.as<long long>(), view.literal.value_or(0).as<int64_t>()};
  };
  launch.append_argument(FillArguments{out.data, out.shape.numel(), source(seed), source(offset)});
  return launch;
}

KernelLaunch gather_launch(const ir::Gather& gather) {
  const auto& [table, axis, index, values] = gather;
  return indexed_launch("gather", table, axis, index, values, false);
}

KernelLaunch scatter_launch(const ir::Scatter& scatter, bool in_order) {
  const auto& [table, axis, index, values, reducer, never_overwrites] = scatter;
  return indexed_launch(fmt::format("scatter<{}>", static_cast<int>(reducer)), table, axis, index, values, in_order);
}

std::vector<KernelLaunch> sort_launches(const View& keys, bool descending, const View& order, const View& spare) {
  const int64_t count = keys.shape.numel();
  const int rounds = std::max<int>(std::bit_width<std::uint64_t>(keys.shape[1] - 1), 1);
  std::vector<KernelLaunch> launches;
  const long long* from = nullptr;
  for (int round = 0; round < rounds; ++round) {
    auto* to = ((rounds - round) % 2 == 1 ? order : spare).as<long long>();
    launches.push_back(
        instantiate("sort.cuh", "MergeArguments", fmt::format("merge_runs<{}>", stored_type(keys.dtype)), count));
    launches.back().append_argument(
        MergeArguments{keys.data, std::exchange(from, to), to, count, keys.shape[1], 1LL << round, descending});
  }
  return launches;
}

int pool_width(const ir::Pooling& pooling) {
  return dense_width(pooling.to.shape[1], {&pooling.to, &pooling.from, &pooling.positions});
}

PoolArguments pool_arguments(const ir::Pooling& pooling) {
  const auto& [mode, window, from, to, positions] = pooling;
  return {window, from.data, to.data, positions.as<int>(), to.shape[1], to.shape.numel()};
}

KernelLaunch pool_launch(const ir::Pooling& pooling) {
  using enum ir::Pooling::Mode;
  if (pooling.mode == max) return max_pool_launch(ir::Pointwise::copy(pooling.from, pooling.from), pooling);
  const std::string_view backward = pooling.mode == max_backward ? "max_backward" : "average_backward";
  const DType dtype = pooling.to.dtype;
  const int64_t count = pooling.to.shape.numel();
  const int width = pool_width(pooling);
  KernelLaunch launch = instantiate(
      "pooling.cuh", "PoolArguments",
      fmt::format("Pool<{}, {}, {}, {}>::{}", stored_type(dtype), stored_type(arithmetic_type(dtype)),
                  index_type(count >= int64_t{1} << 31), width, pooling.mode == average ? "average" : backward),
      count / width);
  launch.append_argument(pool_arguments(pooling));
  return launch;
}

KernelLaunch cross_entropy_launch(std::string_view function, const ir::ClassScores& problem, const View& per_row,
                                  const View& out) {
  const int64_t rows = problem.logits.shape[0];
  const int64_t classes = problem.logits.shape[1];
  const int threads = classes > 512 ? kBlockThreads : 32;
  KernelLaunch launch = instantiate("cross_entropy.cuh", "CrossEntropyArguments",
                                    fmt::format("CrossEntropyRow<{}, {}, {}>::{}", stored_type(out.dtype), threads,
                                                dense_width(classes, {&problem.logits, &out}), function),
                                    rows * threads);
  launch.append_argument(CrossEntropyArguments{problem.logits.data, problem.targets.as<long long>(),
                                               problem.statistics.data, rows, classes, problem.ignore_index,
                                               problem.smoothing, per_row.data, per_row.strides[0], out.data});
  return launch;
}

}  // namespace spool::cuda
