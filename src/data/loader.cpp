#include "spool/data/loader.h"

#include <algorithm>
#include <tuple>

#include "spool/grad_mode.h"
#include "spool/ops/joining.h"
#include "spool/ops/random.h"
#include "src/base/error.h"
#include "src/data/prefetcher.h"
#include "src/ir/philox.h"
#include "src/ops/autocast.h"
#include "src/ops/padding.h"
#include "src/state/state_match.h"

namespace spool::data {
namespace {

using Fields = Source::Fields;

/// Another seed, which is unrelated for each number.
std::uint64_t derived_seed(std::uint64_t seed, std::uint64_t number) {
  return random_element<int64_t>(philox(seed, number), 0);
}

/// The positions in an epoch's order that a shard takes for a batch, and how many all shards take.
struct Stretch {
  Stretch(const LoaderOptions& options, int64_t samples, int64_t batch)
      : whole(std::min(options.batch_size, samples - batch * options.batch_size)) {
    const auto boundary = [&](int rank) {
      return batch * options.batch_size + ceil_div(whole * rank, options.shard.count);
    };
    first = boundary(options.shard.rank);
    count = boundary(options.shard.rank + 1) - first;
  }

  int64_t whole;
  int64_t first;
  int64_t count;
};

Tensor collate(std::vector<Tensor> parts, std::span<const int64_t> indices, std::size_t field,
               const std::optional<Number>& pad_value) {
  const auto length = [](const Tensor& part) { return part.dim() > 0 ? part.size(0) : 0; };
  const int64_t longest = length(*std::ranges::max_element(parts, {}, length));
  for (std::size_t index = 0; index < parts.size(); ++index) {
    Tensor& part = parts[index];
    if (pad_value && part.dim() > 0) {
      Margins margins;
      margins.set(0, 0, longest - part.size(0));
      part = pad(part, margins, *pad_value);
    }
    if (part.shape() != parts[0].shape()) {
      fail("Loader",
           "field {} has shape {} in sample {} and {} in sample {}; resize them, or give a pad_value for sequences",
           field, parts[0].shape(), indices[0], part.shape(), indices[index]);
    }
  }
  return stack(parts);
}

}  // namespace

struct LoaderBase::Pass::State {
  explicit State(LoaderBase& loader)
      : loader(loader),
        pass(loader.pass_),
        seed(derived_seed(loader.seed_, pass)),
        order(shuffled()),
        position(loader.position_),
        batches([this](int64_t batch) { return read_batch(batch); }, position, loader.size(),
                loader.options_.num_workers, int64_t{loader.options_.num_workers} * loader.options_.prefetch_factor) {}

  std::vector<int64_t> shuffled() const {
    const LocalRandom random({.seed = seed, .offset = std::uint64_t{1} << 63});
    return (loader.options_.shuffle ? randperm(loader.source_.size) : arange(loader.source_.size)).to_vector<int64_t>();
  }

  Fields read_sample(int64_t index) const {
    const LocalRandom random({.seed = derived_seed(seed, index)});
    try {
      return loader.source_.sample(index);
    } catch (const std::exception& error) {
      fail("Loader", "sample {}: {}", index, error.what());
    }
  }

  Fields read_batch(int64_t batch) const {
    // The same on every thread.
    const NoGrad data_only;
    const Autocast unchanged(DType::f32);
    const Stretch stretch(loader.options_, loader.source_.size, batch);
    if (loader.source_.batch) {
      const LocalRandom random({.seed = derived_seed(seed, stretch.first)});
      return loader.source_.batch(std::span(order).subspan(stretch.first, stretch.count));
    }

    // A shard without samples reads one for the shapes.
    const auto indices =
        std::span(order).subspan(stretch.first - (stretch.count == 0 ? 1 : 0), std::max<int64_t>(stretch.count, 1));
    std::vector<Fields> samples;
    for (const int64_t index : indices) {
      ExitGate::pass();
      samples.push_back(read_sample(index));
    }
    Fields fields;
    for (std::size_t field = 0; field < samples[0].size(); ++field) {
      std::vector<Tensor> parts;
      for (Fields& sample : samples) parts.push_back(std::move(sample[field]));
      fields.push_back(collate(std::move(parts), indices, field, loader.options_.pad_value).slice(0, 0, stretch.count));
    }
    return fields;
  }

  LoaderBase& loader;
  int64_t pass;
  std::uint64_t seed;
  std::vector<int64_t> order;
  int64_t position;
  Prefetcher<Fields> batches;
};

LoaderBase::Pass::Pass(LoaderBase& loader) {
  if (!std::exchange(loader.resumes_, false) || loader.position_ == 0) {
    loader.position_ = 0;
    loader.pass_ = ++loader.passes_;
  }
  state_ = std::make_unique<State>(loader);
}

LoaderBase::Pass::Pass(Pass&& other) noexcept = default;
LoaderBase::Pass& LoaderBase::Pass::operator=(Pass&& other) noexcept = default;
LoaderBase::Pass::~Pass() = default;

Fields LoaderBase::Pass::next() {
  LoaderBase& loader = state_->loader;
  if (loader.resumes_) *this = Pass(loader);
  if (state_->position == loader.size()) {
    loader.position_ = 0;
    ++loader.epoch_;
    return {};
  }
  ++state_->position;
  Fields fields = state_->batches.take();
  for (Tensor& field : fields) field = field.to(loader.options_.device.value_or(field.device()));
  loader.pass_ = state_->pass;
  loader.position_ = state_->position;
  return fields;
}

LoaderBase::LoaderBase(Source source, LoaderOptions options)
    : source_(std::move(source)),
      options_(std::move(options)),
      seed_(options_.seed ? *options_.seed : randint(kEnd, {}).item<int64_t>()) {
  constexpr int kMostWorkers = 256;
  const Shard& shard = options_.shard;
  if (options_.batch_size < 1 || options_.prefetch_factor < 1 || options_.num_workers < 0 ||
      options_.num_workers > kMostWorkers) {
    fail("Loader", "batch_size {} and prefetch_factor {} must be positive, and num_workers {} from 0 to {}",
         options_.batch_size, options_.prefetch_factor, options_.num_workers, kMostWorkers);
  }
  if (shard.rank < 0 || shard.rank >= shard.count)
    fail("Loader", "there is no shard {} of {}", shard.rank, shard.count);
  if (size() <= 0) fail("Loader", "{} samples make no batch of {}", source_.size, options_.batch_size);
  if (shard.agree) seed_ = shard.agree(seed_);
}

int64_t LoaderBase::size() const {
  return options_.drop_last ? source_.size / options_.batch_size : ceil_div(source_.size, options_.batch_size);
}

double LoaderBase::share() const {
  const Stretch stretch(options_, source_.size, (position_ > 0 ? position_ : size()) - 1);
  return static_cast<double>(stretch.count) / static_cast<double>(stretch.whole);
}

StateDict LoaderBase::state_dict() const {
  return {{"batching", tensor<int64_t>({source_.size, options_.batch_size, options_.shuffle, options_.drop_last})},
          {"progress", tensor<int64_t>({seed_, epoch_, passes_, position_})},
          {"pass", tensor<int64_t>({pass_})}};
}

void LoaderBase::load_state_dict(const StateDict& state) {
  all_or_nothing([&](spool::detail::Undo& undo) { load_revocably(state, undo); });
}

void LoaderBase::load_revocably(const StateDict& state, spool::detail::Undo& undo) {
  const StateDict own = state_dict();
  // Version 1 lacks the last entry. Its position is in the loop that began last.
  const bool has_pass = std::ranges::count(state, "pass", &NamedTensor::name) > 0;
  const std::vector<Tensor> values = match_state("Loader", {own.begin(), own.end() - (has_pass ? 0 : 1)}, state);
  const auto batching = values[0].to_vector<int64_t>();
  const auto progress = values[1].to_vector<int64_t>();
  // Between epochs, the batches may change.
  if (progress[3] != 0 && (batching != own[0].tensor.to_vector<int64_t>() || progress[3] < 0 || progress[3] > size())) {
    fail("Loader",
         "it was saved within an epoch of {} samples in batches of {}, and those, shuffle or drop_last now differ",
         batching[0], batching[1]);
  }
  const int64_t pass = has_pass ? values[2].item<int64_t>() : progress[2];
  auto place = std::tie(seed_, epoch_, passes_, position_, pass_, resumes_);
  undo.emplace_back(
      [place, old = std::tuple(seed_, epoch_, passes_, position_, pass_, resumes_)]() mutable { place = old; });
  place = std::tuple(progress[0], progress[1], progress[2], progress[3], pass, true);
}

}  // namespace spool::data
