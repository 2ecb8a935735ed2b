#include "src/data/feed.h"

#include <algorithm>

#include "spool/ops/joining.h"
#include "spool/ops/random.h"
#include "src/base/error.h"
#include "src/base/layout.h"
#include "src/data/exit_gate.h"
#include "src/ops/layout/padding.h"

namespace spool::data {
namespace {

void pad_to_longest(std::vector<Tensor>& parts, Number value) {
  int64_t longest = 0;
  for (const Tensor& part : parts) longest = std::max(longest, part.dim() > 0 ? part.size(0) : 0);
  for (Tensor& part : parts) {
    if (part.dim() == 0 || part.size(0) == longest) continue;
    Margins margins;
    margins.set(0, 0, longest - part.size(0));
    part = pad(part, margins, value);
  }
}

/// An integer dtype would wrap or cut the value, and so pad with one that may be a real label.
void require_held(std::string_view op, Number value, DType dtype) {
  if (!is_floating(dtype) && full({}, value).to(dtype).item<double>() != value.as<double>())
    fail(op, "{} cannot hold the padding value {}", dtype, value.as<double>());
}

}  // namespace

Tensor stack_padded(const std::vector<Tensor>& sequences, Number pad_value) {
  if (sequences.empty()) fail("stack_padded", "needs at least one sequence");
  require_held("stack_padded", pad_value, sequences[0].dtype());
  std::vector<Tensor> parts = sequences;
  pad_to_longest(parts, pad_value);
  return stack(parts);
}

detail::Feed::Feed(LoaderOptions options, Collate collate)
    : options_(std::move(options)), collate_(std::move(collate)) {
  constexpr int kMostWorkers = 256;
  const Shard& shard = options_.shard;
  if (options_.batch_size < 1 || options_.prefetch_factor < 1 || options_.num_workers < 0 ||
      options_.num_workers > kMostWorkers) {
    fail("Loader", "batch_size {} and prefetch_factor {} must be positive, and num_workers {} from 0 to {}",
         options_.batch_size, options_.prefetch_factor, options_.num_workers, kMostWorkers);
  }
  if (shard.rank < 0 || shard.rank >= shard.count)
    fail("Loader", "there is no shard {} of {}", shard.rank, shard.count);
  if (options_.max_batches.value_or(1) < 1) fail("Loader", "max_batches {} must be positive", *options_.max_batches);
  if (std::ranges::count(std::array{options_.pad_value.has_value(), !options_.pad_values.empty(), has_collate()},
                         true) > 1)
    fail("Loader", "give only one of pad_value, pad_values and a collate function, which can pad with stack_padded");
}

detail::Feed::Stretch detail::Feed::stretch_of(int64_t whole) const {
  const Shard& shard = options_.shard;
  const int64_t first = ceil_div(whole * shard.rank, shard.count);
  const int64_t count = ceil_div(whole * (shard.rank + 1), shard.count) - first;
  return {first, count, static_cast<double>(count) / static_cast<double>(whole)};
}

Batch detail::Feed::assemble(const std::vector<Draw>& draws) const {
  const auto [first, count, share] = stretch_of(std::ssize(draws));
  // A shard without samples reads one for the shapes.
  const auto own = std::span(draws).subspan(first - (count == 0 ? 1 : 0), std::max<int64_t>(count, 1));
  std::vector<Fields> samples;
  for (const Draw& draw : own) {
    ExitGate::pass();
    const LocalRandom random({.seed = draw.seed});
    try {
      samples.push_back(draw.read());
    } catch (const std::exception& error) {
      fail("Loader", "sample {}: {}", draw.index, error.what());
    }
  }
  if (collate_) {
    const LocalRandom random({.seed = own[0].seed, .offset = kCollateOffset});
    return {collate_(std::move(samples)), share};
  }
  Batch batch{stacked(std::move(samples), own), share};
  for (Tensor& field : batch.fields) field = field.slice(0, 0, count);
  return batch;
}

Fields detail::Feed::stacked(std::vector<Fields> samples, std::span<const Draw> draws) const {
  const auto& pad_values = options_.pad_values;
  if (!pad_values.empty() && pad_values.size() != samples[0].size())
    fail("Loader", "there are {} pad_values for {} fields", pad_values.size(), samples[0].size());
  Fields fields;
  for (std::size_t field = 0; field < samples[0].size(); ++field) {
    std::vector<Tensor> parts;
    for (Fields& sample : samples) parts.push_back(std::move(sample[field]));
    if (const std::optional<Number> value = pad_values.empty() ? options_.pad_value : pad_values[field]) {
      if (!pad_values.empty()) require_held("Loader", *value, parts[0].dtype());
      pad_to_longest(parts, *value);
    }
    for (std::size_t index = 0; index < parts.size(); ++index) {
      if (parts[index].shape() == parts[0].shape()) continue;
      fail("Loader",
           "field {} has shape {} in sample {} and {} in sample {}; resize them, or give a pad_value for sequences",
           field, parts[0].shape(), draws[0].index, parts[index].shape(), draws[index].index);
    }
    fields.push_back(stack(parts));
  }
  return fields;
}

}  // namespace spool::data
