#include "spool/data/dataset.h"

#include <cmath>

#include "spool/ops/indexing.h"
#include "spool/ops/random.h"
#include "src/base/error.h"

namespace spool::data {
namespace {

using std::int64_t;

void require_within(int64_t index, int64_t size) {
  if (index < 0 || index >= size) fail("Dataset", "index {} is out of range for {} samples", index, size);
}

detail::Split cut(std::string_view op, const std::vector<int64_t>& order, double share, int64_t gap) {
  const int64_t count = share > 0 && share < 1 ? std::llround(share * static_cast<double>(order.size())) : 0;
  if (count == 0 || gap < 0 || gap >= std::ssize(order) - count) {
    fail(op, "a share of {} of {} samples, with a gap of {}, leaves one side empty", share, order.size(), gap);
  }
  return {{order.begin(), order.begin() + count}, {order.begin() + count + gap, order.end()}};
}

}  // namespace

Source::Fields Source::at(int64_t index) const {
  require_within(index, size);
  return sample(index);
}

Source Source::subset(std::vector<int64_t> indices) const {
  for (const int64_t index : indices) require_within(index, size);
  const auto chosen = std::make_shared<const std::vector<int64_t>>(std::move(indices));
  Source part{std::ssize(*chosen), [chosen, whole = sample](int64_t index) { return whole((*chosen)[index]); }};
  if (!batch) return part;
  part.batch = [chosen, whole = batch](std::span<const int64_t> some) {
    std::vector<int64_t> original;
    for (const int64_t index : some) original.push_back((*chosen)[index]);
    return whole(original);
  };
  return part;
}

Source detail::of_tensors(const std::vector<Tensor>& tensors) {
  for (const Tensor& each : tensors) {
    if (each.dim() == 0 || each.size(0) != tensors[0].size(0)) {
      fail("data::tensors", "the first axes differ: {} and {}", tensors[0].shape(), each.shape());
    }
  }
  const auto each_field = [tensors](const auto& take) {
    Source::Fields fields;
    for (const Tensor& each : tensors) fields.push_back(take(each));
    return fields;
  };
  return {tensors.at(0).size(0),
          [=](int64_t index) { return each_field([&](const Tensor& each) { return each[index]; }); },
          [=](std::span<const int64_t> indices) {
            const Tensor chosen = from_host(indices.data(), DType::i64, std::ssize(indices), {std::ssize(indices)});
            return each_field([&](const Tensor& each) { return index_select(each, 0, chosen.to(each.device())); });
          }};
}

detail::Split detail::random_split(int64_t size, double share, std::uint64_t seed) {
  const LocalRandom random({.seed = seed});
  return cut("random_split", randperm(size).to_vector<int64_t>(), share, 0);
}

detail::Split detail::chronological_split(int64_t size, double share, int64_t gap) {
  return cut("chronological_split", arange(size).to_vector<int64_t>(), share, gap);
}

Dataset<2> sliding_windows(const Tensor& series, int64_t length, const WindowOptions& options) {
  if (series.dim() == 0 || length < 1 || options.horizon < 1 || options.stride < 1 ||
      length > series.size(0) - options.horizon) {
    fail("sliding_windows", "windows of {} and {} steps with a stride of {} do not fit the series {}", length,
         options.horizon, options.stride, series.shape());
  }
  return {(series.size(0) - length - options.horizon) / options.stride + 1, [=](int64_t index) {
            const int64_t end = index * options.stride + length;
            return std::array{series.slice(0, end - length, end), series.slice(0, end, end + options.horizon)};
          }};
}

}  // namespace spool::data
