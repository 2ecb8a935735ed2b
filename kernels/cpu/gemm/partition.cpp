#include "kernels/cpu/gemm/partition.h"

#include <algorithm>

namespace spool::cpu {

Partition partition_matmul(const MatmulSizes& sizes, int threads) {
  if (threads == 1) return {};
  constexpr int64_t kMostTotals = 1 << 20;
  constexpr double kMemoryCost = 0.25;  // For an element that is read or written once.
  constexpr double kMeetingCost = 4000;
  const int64_t units = ceil_div(sizes.columns, sizes.column_unit);
  const int64_t most_layers =
      sizes.may_cut_depth ? std::min({int64_t{threads}, sizes.depth, 1 + kMostTotals / (sizes.rows * sizes.columns)})
                          : 1;

  const auto cost = [&](const Partition& each) {
    const auto m = static_cast<double>(ceil_div(sizes.rows, each.rows));
    const auto n = static_cast<double>(ceil_div(units, each.columns) * sizes.column_unit);
    const auto k = static_cast<double>(ceil_div(sizes.depth, each.depth));
    // Fewer than four vectors or six rows leave registers unused.
    const double arithmetic = (m + 0.5) * (n / static_cast<double>(sizes.lanes) + 0.25) * k;
    const double summing = each.depth > 1 ? kMeetingCost + 2 * kMemoryCost * m * n : 0;
    return arithmetic + sizes.packing_cost * k * n + kMemoryCost * m * (k + n) + summing +
           (each.count() > 1 ? kMeetingCost : 0);
  };

  Partition best;
  double least = cost(best);
  for (int64_t by_depth = 1; by_depth <= most_layers; ++by_depth) {
    for (int64_t by_rows = 1; by_rows * by_depth <= threads && by_rows <= sizes.rows; ++by_rows) {
      const Partition each{by_rows, std::min(threads / (by_rows * by_depth), units), by_depth};
      if (const double own = cost(each); own < least) {
        least = own;
        best = each;
      }
    }
  }
  return best;
}

Partition partition_steps(const MatmulSizes& sizes, int64_t blocks, int threads) {
  constexpr int64_t kCachedFloats = 256 << 10;
  constexpr double kMeetingCost = 6000;
  constexpr double kGateCost = 20;       // For a vector of a gate, beside its matmul.
  constexpr double kExchangeCost = 0.5;  // For an element of the state that another core has written.
  const int64_t units = ceil_div(sizes.columns, sizes.column_unit);
  const auto cost = [&](const Partition& each) {
    const auto rows = static_cast<double>(ceil_div(sizes.rows, each.rows));
    const int64_t vectors = blocks * ceil_div(units, each.columns) * sizes.column_unit / sizes.lanes;
    const double loading = vectors * sizes.lanes * sizes.depth <= kCachedFloats ? 1.5 : 5;
    const auto depth = static_cast<double>(sizes.depth);
    return static_cast<double>(vectors) * ((rows + loading) * depth + rows * kGateCost) +
           (each.columns > 1 ? kMeetingCost + kExchangeCost * rows * depth : 0);
  };

  Partition best;
  for (int64_t by_columns = 1; by_columns <= std::min<int64_t>(threads, units); ++by_columns) {
    const Partition each{std::min(threads / by_columns, sizes.rows), by_columns};
    if (cost(each) < cost(best)) best = each;
  }
  return best;
}

}  // namespace spool::cpu
