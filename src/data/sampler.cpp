#include "src/data/sampler.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "spool/ops/random.h"
#include "src/base/error.h"
#include "src/base/layout.h"
#include "src/data/feed.h"

namespace spool::data {
namespace {

template <class T>
std::vector<T> one_for_each(std::string_view name, const Tensor& values, int64_t samples) {
  if (values.shape() != Shape{samples})
    fail("Loader", "{} must have the shape [{}], a number for each sample, but has {}", name, samples, values.shape());
  std::vector<T> numbers = values.to_vector<T>();
  const auto bad = std::ranges::find_if(numbers, [](T each) { return each < 0 || !std::isfinite(each); });
  if (bad != numbers.end())
    fail("Loader", "{} must be finite and not negative, but sample {} has {}", name, bad - numbers.begin(), *bad);
  return numbers;
}

template <class T>
int64_t mixed(int64_t checksum, const std::vector<T>& numbers) {
  for (const T each : numbers)
    checksum = static_cast<int64_t>(derived_seed(checksum, std::bit_cast<std::uint64_t>(each)));
  return checksum;
}

}  // namespace

Sampler::Sampler(int64_t samples, const LoaderOptions& options)
    : samples_(samples),
      drawn_(options.num_samples.value_or(samples)),
      batch_size_(options.batch_size),
      max_tokens_(options.max_tokens),
      is_random_(options.shuffle || options.weights.defined()),
      replacement_(options.replacement) {
  if (options.shuffle_buffer != 0) fail("Loader", "shuffle_buffer is for a stream; a dataset takes .shuffle = true");
  if (!options.weights.defined() && (options.num_samples || !options.replacement))
    fail("Loader", "num_samples and replacement need weights; max_batches shortens any epoch");
  // With these, the number of batches would differ from epoch to epoch.
  if (max_tokens_ && (!options.lengths.defined() || options.weights.defined() || options.drop_last))
    fail("Loader", "max_tokens needs lengths, and goes with neither weights nor drop_last");
  if (drawn_ < (options.drop_last ? batch_size_ : 1))
    fail("Loader", "{} samples make no batch of {}", drawn_, batch_size_);
  if (options.weights.defined()) take_weights(options);
  if (options.lengths.defined()) take_lengths(options);
  if (options.drop_last) drawn_ -= drawn_ % batch_size_;
  batches_ = ceil_div(drawn_, batch_size_);
  if (!max_tokens_) return;
  std::vector<int64_t> indices = arange(samples).to_vector<int64_t>();
  sort_by_length(indices);
  batches_ = std::ssize(cut(indices));
}

void Sampler::take_weights(const LoaderOptions& options) {
  const auto weights = one_for_each<double>("weights", options.weights, samples_);
  const int64_t positive = samples_ - std::ranges::count(weights, 0.0);
  if (positive < (replacement_ ? 1 : drawn_))
    fail("Loader", "{} samples cannot be drawn from the {} that have a weight above 0", drawn_, positive);
  weights_ = tensor(weights);
  fingerprint_ = mixed(mixed(fingerprint_, weights), std::vector<int64_t>{drawn_, replacement_});
}

void Sampler::take_lengths(const LoaderOptions& options) {
  if (is_floating(options.lengths.dtype()))
    fail("Loader", "lengths must be integers, but are {}", options.lengths.dtype());
  lengths_ = one_for_each<int64_t>("lengths", options.lengths, samples_);
  const auto longest = std::ranges::max_element(lengths_);
  if (max_tokens_ && *max_tokens_ < std::max<int64_t>(*longest, 1))
    fail("Loader", "sample {} has the length {}, and does not fit max_tokens {}", longest - lengths_.begin(), *longest,
         *max_tokens_);
  fingerprint_ = mixed(mixed(fingerprint_, lengths_), std::vector{max_tokens_.value_or(0)});
}

// Sorting all samples would put the same ones together in each epoch, so a random order is sorted pool by pool. But
// with `max_tokens`, only a whole sort gives the same number of batches each time.
void Sampler::sort_by_length(std::vector<int64_t>& indices) const {
  constexpr int64_t kBatchesInPool = 50;
  const int64_t count = std::ssize(indices);
  const int64_t pool = is_random_ && !max_tokens_ ? std::min(batch_size_, count) * kBatchesInPool : count;
  for (int64_t first = 0; first < count; first += pool) {
    std::stable_sort(indices.begin() + first, indices.begin() + std::min(first + pool, count),
                     [&](int64_t one, int64_t other) { return lengths_[one] < lengths_[other]; });
  }
}

std::vector<Order::Span> Sampler::cut(const std::vector<int64_t>& indices) const {
  std::vector<Order::Span> batches;
  for (int64_t position = 0; position < std::ssize(indices); ++position) {
    // The lengths ascend, so each sample is the longest of its batch so far.
    const int64_t fitting = max_tokens_ ? *max_tokens_ / std::max<int64_t>(lengths_[indices[position]], 1) : kEnd;
    if (batches.empty() || batches.back().count >= std::min(batch_size_, fitting)) batches.push_back({position, 0});
    ++batches.back().count;
  }
  return batches;
}

Order Sampler::draw() const {
  const Tensor chosen = weights_.defined() ? multinomial(weights_, drawn_, {.replacement = replacement_})
                        : is_random_       ? randperm(samples_)
                                           : arange(samples_);
  Order order{chosen.slice(0, 0, drawn_).to_vector<int64_t>(), {}};
  if (!lengths_.empty()) sort_by_length(order.indices);
  order.batches = cut(order.indices);
  if (lengths_.empty() || !is_random_) return order;
  const std::vector<Order::Span> ascending = std::exchange(order.batches, {});
  for (const int64_t batch : randperm(batches_).to_vector<int64_t>()) order.batches.push_back(ascending[batch]);
  return order;
}

}  // namespace spool::data
