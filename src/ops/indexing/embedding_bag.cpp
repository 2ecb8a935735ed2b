#include "src/ops/indexing/embedding_bag.h"

#include <algorithm>
#include <limits>

#include "spool/ops/creation.h"
#include "spool/ops/joining.h"
#include "spool/ops/ordering.h"
#include "spool/ops/rearranging.h"
#include "spool/ops/reduction.h"
#include "src/ops/checks.h"
#include "src/ops/elementwise/pointwise.h"
#include "src/ops/indexing/indexing.h"

namespace spool {
namespace {

constexpr std::string_view kName = "embedding_bag";
constexpr int64_t kBlockElements = 1 << 17;
constexpr double kLowest = -std::numeric_limits<double>::infinity();

/// Where the bags start, unless the offsets have no values to read.
std::vector<int64_t> checked_offsets(const BagOptions& options, int64_t index_count) {
  const Tensor& offsets = options.offsets;
  require_indices(kName, "the offsets", offsets);
  if (offsets.dim() != 1 || (offsets.numel() == 0 && (index_count > 0 || options.include_last_offset)))
    fail(kName, "the offsets must be a vector that starts with 0, but have shape {}", offsets.shape());
  if (skips_kernels() || ExportMode::active() != nullptr || offsets.numel() == 0) return {};
  std::vector<int64_t> starts = offsets.to_vector<int64_t>();
  if (starts[0] != 0) fail(kName, "the offsets must start with 0, but start with {}", starts[0]);
  if (const auto fall = std::ranges::is_sorted_until(starts); fall != starts.end())
    fail(kName, "the offsets must not fall, but {} follows {}", *fall, *(fall - 1));
  if (starts.back() > index_count || (options.include_last_offset && starts.back() != index_count))
    fail(kName, "the last offset, {}, does not fit {} indices", starts.back(), index_count);
  if (options.include_last_offset) starts.pop_back();
  return starts;
}

/// Bags that are the rows of a matrix of indices. Values are [bags, length, features].
struct EvenBags {
  static Tensor total(const Tensor& values) { return sum(values, 1); }
  static Tensor sizes(const Tensor& indices) { return full({}, indices.size(1), {.device = indices.device()}); }

  static Tensor maxima(const Tensor& values) {
    if (values.size(1) == 0) return sum(values, 1);
    return gather(values, 1, argmax(values, 1, {.keepdim = true})).squeeze(1);
  }
};

/// Bags that are stretches of a vector of indices. Values are [indices, features].
class UnevenBags {
 public:
  UnevenBags(const Tensor& indices, const BagOptions& options) {
    starts_ = options.offsets.slice(0, 0, options.include_last_offset ? -1 : kEnd).to(indices.device());
    count_ = starts_.numel();
    const Tensor openings = scatter_add(zeros({indices.numel() + 1}, {DType::i64, indices.device()}), 0, starts_, 1);
    bag_of_ = cumsum(openings, 0).slice(0, 0, -1) - 1;
  }

  Tensor total(const Tensor& values) const {
    return index_add(zeros({count_, values.size(1)}, {values.dtype(), values.device()}), 0, bag_of_, values);
  }

  Tensor sizes(const Tensor& indices) const {
    return (pad(starts_, {0, 1}, {.value = indices.numel()}).slice(0, 1) - starts_).unsqueeze(1);
  }

  /// Finds the first row that holds each maximum, so that a gather passes the gradient there.
  Tensor maxima(const Tensor& values) const {
    const int64_t rows = values.size(0);
    const Tensor bags = bag_of_.unsqueeze(1).expand(values.shape());
    const Tensor plain = detach(values);
    const Tensor peaks = index_select(scatter_fold(plain, 0, bags, count_, Reducer::max), 0, bag_of_);
    const Tensor positions = arange(rows, {.device = values.device()}).unsqueeze(1);
    const Tensor first =
        scatter_fold(where((plain == peaks) | isnan(plain), positions, rows), 0, bags, count_, Reducer::min);
    // An empty bag takes a row of zeros.
    return gather(pad(values, {0, 0, 0, 1}), 0, clamp_max(first, rows));
  }

 private:
  Tensor starts_;
  int64_t count_;
  Tensor bag_of_;
};

template <class Bags>
Tensor combine(const Bags& bags, const Tensor& rows, const Tensor& indices, std::optional<int64_t> padding,
               BagMode mode) {
  const Tensor is_counted = padding ? (indices != *padding).unsqueeze(-1) : Tensor();
  const auto masked = [&](double filler) { return padding ? where(is_counted, rows, filler) : rows; };
  if (mode == BagMode::sum) return bags.total(masked(0));
  const Tensor counts = padding ? bags.total(is_counted.to(DType::i64)) : bags.sizes(indices);
  if (mode == BagMode::mean) return bags.total(masked(0)) / clamp_min(counts, 1).to(rows.dtype());
  return where(counts > 0, bags.maxima(masked(kLowest)), 0);
}

using LookUp = std::function<Tensor(const Tensor&, const Tensor&)>;

Tensor all_at_once(const Tensor& indices, const Tensor& table, const BagOptions& options, const LookUp& look_up) {
  Tensor rows = at_least_f32(look_up(indices, table));
  if (options.per_sample_weights.defined()) rows = rows * options.per_sample_weights.unsqueeze(-1);
  std::optional<int64_t> padding = options.padding_idx;
  if (padding && *padding < 0) *padding += table.size(0);
  return options.offsets.defined() ? combine(UnevenBags(indices, options), rows, indices, padding, options.mode)
                                   : combine(EvenBags(), rows, indices, padding, options.mode);
}

/// Takes a few bags at a time, so that the rows which are looked up never leave the cache. `starts` count along the
/// indices' first axis.
Tensor in_blocks(const Tensor& indices, const Tensor& table, const BagOptions& options, std::vector<int64_t> starts) {
  const int64_t reach = kBlockElements / (table.size(1) * (indices.numel() / indices.size(0)));
  starts.push_back(indices.size(0));
  Tensors blocks;
  for (auto first = starts.begin(), end = first; first + 1 != starts.end(); first = end) {
    end = std::lower_bound(first + 1, starts.end() - 1, *first + reach);
    BagOptions part = options;
    part.include_last_offset = false;
    if (part.offsets.defined()) part.offsets = tensor(std::vector(first, end)) - *first;
    if (part.per_sample_weights.defined()) part.per_sample_weights = part.per_sample_weights.slice(0, *first, *end);
    blocks.push_back(all_at_once(indices.slice(0, *first, *end), table, part, embedding));
  }
  return cat(blocks);
}

}  // namespace

Tensor embedding_bag(const Tensor& indices, const Tensor& table, const BagOptions& options, const LookUp& look_up) {
  require_indices(kName, "the indices", indices);
  require_floating(kName, table);
  if (table.dim() != 2) fail(kName, "the table must be [rows, features], but has shape {}", table.shape());
  if (indices.dim() != (options.offsets.defined() ? 1 : 2))
    fail(kName, "the indices must be [bags, length], or a vector with offsets, but have shape {}", indices.shape());
  std::vector<int64_t> starts;
  if (options.offsets.defined()) starts = checked_offsets(options, indices.numel());
  const Tensor& weights = options.per_sample_weights;
  require_shape(kName, "per_sample_weights", weights, indices.shape());
  if (weights.defined() && options.mode != BagMode::sum) fail(kName, "per_sample_weights need the mode sum");
  const int64_t size = table.size(0);
  const int64_t padding = options.padding_idx.value_or(0);
  if (options.padding_idx && (padding < -size || padding >= size))
    fail(kName, "padding_idx {} is out of range for {} rows", padding, size);

  const OriginScope origin(kName);
  // Each block would have a gradient of the table's size, and bags of new lengths would keep a compiled step from its
  // plan.
  const bool is_plain =
      ExportMode::active() == nullptr && LazyMode::active() == nullptr && !needs_history(std::array{table, weights});
  if (!is_plain || table.device().kind() != Device::Kind::cpu || indices.numel() * table.size(1) <= kBlockElements)
    return all_at_once(indices, table, options, look_up).to(table.dtype());
  if (!options.offsets.defined()) starts = arange(indices.size(0)).to_vector<int64_t>();
  return in_blocks(indices, table, options, std::move(starts)).to(table.dtype());
}

Tensor embedding_bag(const Tensor& indices, const Tensor& table, const BagOptions& options) {
  return embedding_bag(indices, table, options, embedding);
}

}  // namespace spool
