#include "spool/data/loader.h"

#include <algorithm>
#include <tuple>

#include "spool/grad_mode.h"
#include "spool/ops/random.h"
#include "src/base/error.h"
#include "src/data/feed.h"
#include "src/data/prefetcher.h"
#include "src/ir/philox.h"
#include "src/ops/autocast.h"
#include "src/state/state_match.h"

namespace spool::data {
namespace {

/// Calls into the user's data, in the same way on every thread.
template <class Read>
auto as_data(const Read& read) {
  const NoGrad data_only;
  const Autocast unchanged(DType::f32);
  return read();
}

}  // namespace

struct LoaderBase::Pass::State {
  explicit State(LoaderBase& loader)
      : loader(loader),
        feed(loader.feed_),
        pass(loader.pass_),
        place{derived_seed(loader.seed_, pass), loader.consumed_, loader.position_},
        epoch(as_data([&] { return feed->start(place); })),
        batches([this](int64_t batch) { return as_data([&] { return epoch->read(batch); }); }, place.position,
                feed->batches(), feed->options().num_workers,
                int64_t{feed->options().num_workers} * feed->options().prefetch_factor) {}

  LoaderBase& loader;
  std::shared_ptr<detail::Feed> feed;
  int64_t pass;
  Place place;
  std::unique_ptr<Epoch> epoch;
  Prefetcher<std::optional<Batch>> batches;
};

LoaderBase::Pass::Pass(LoaderBase& loader) {
  if (!loader.resumes_) loader.position_ = 0;
  // A stream that was paused goes on in the order of the loop that opened it.
  if (loader.position_ == 0 && loader.consumed_ == 0) loader.pass_ = ++loader.passes_;
  state_ = std::make_unique<State>(loader);
  loader.resumes_ = false;
}

LoaderBase::Pass::Pass(Pass&& other) noexcept = default;
LoaderBase::Pass& LoaderBase::Pass::operator=(Pass&& other) noexcept = default;
LoaderBase::Pass::~Pass() = default;

Fields LoaderBase::Pass::next() {
  LoaderBase& loader = state_->loader;
  if (loader.resumes_) *this = Pass(loader);
  Place& place = state_->place;
  std::optional<Batch> batch = place.position++ < state_->feed->batches() ? state_->batches.take() : std::nullopt;
  if (!batch) {
    loader.consumed_ = as_data([&] { return state_->epoch->finish(); });
    loader.pass_ = state_->pass;
    loader.position_ = 0;
    ++loader.epoch_;
    return {};
  }
  for (Tensor& field : batch->fields) field = field.to(state_->feed->options().device.value_or(field.device()));
  std::tie(loader.pass_, loader.consumed_, loader.position_) = std::tie(state_->pass, place.consumed, place.position);
  loader.share_ = batch->share;
  return std::move(batch->fields);
}

LoaderBase::LoaderBase(Source source, const LoaderOptions& options, detail::Collate collate)
    : LoaderBase(feed_of(std::move(source), options, std::move(collate)), options) {}

LoaderBase::LoaderBase(StreamSource source, const LoaderOptions& options, detail::Collate collate)
    : LoaderBase(feed_of(std::move(source), options, std::move(collate)), options) {}

LoaderBase::LoaderBase(std::shared_ptr<detail::Feed> feed, const LoaderOptions& options)
    : feed_(std::move(feed)),
      seed_(options.seed ? *options.seed : randint(kEnd, {}).item<int64_t>()),
      share_(1.0 / options.shard.count) {
  if (options.shard.agree) seed_ = options.shard.agree(seed_);
}

int64_t LoaderBase::size() const {
  if (feed_->batches() == kEnd) fail("Loader", "the number of batches in a stream is not known; give max_batches");
  return feed_->batches();
}

StateDict LoaderBase::state_dict() const {
  const LoaderOptions& options = feed_->options();
  return {{"batching", tensor<int64_t>({feed_->samples(), options.batch_size, options.shuffle, options.drop_last})},
          {"progress", tensor<int64_t>({seed_, epoch_, passes_, position_})},
          {"pass", tensor<int64_t>({pass_})},
          {"sampling", tensor<int64_t>({feed_->fingerprint(), consumed_})}};
}

void LoaderBase::load_state_dict(const StateDict& state) {
  all_or_nothing([&](spool::detail::Undo& undo) { load_revocably(state, undo); });
}

void LoaderBase::load_revocably(const StateDict& state, spool::detail::Undo& undo) {
  // Earlier releases stored only the first two or three entries.
  const auto has = [&](std::string_view name) { return std::ranges::count(state, name, &NamedTensor::name) > 0; };
  StateDict own = state_dict();
  own.resize(has("sampling") ? 4 : has("pass") ? 3 : 2);
  const std::vector<Tensor> values = match_state("Loader", own, state);
  const auto batching = values[0].to_vector<int64_t>();
  const auto progress = values[1].to_vector<int64_t>();
  const int64_t pass = values.size() > 2 ? values[2].item<int64_t>() : progress[2];
  const auto sampling = values.size() > 3 ? values[3].to_vector<int64_t>() : std::vector<int64_t>{0, 0};
  const int64_t position = progress[3];
  const int64_t consumed = feed_->samples() < 0 ? sampling[1] : 0;
  if (position < 0 || consumed < 0) fail("Loader", "its stored place is negative");

  // Between epochs, the batches may change.
  if (position > 0 && batching != own[0].tensor.to_vector<int64_t>()) {
    fail("Loader", "it was saved within an epoch of {} in batches of {}, and those, shuffle or drop_last now differ",
         batching[0] < 0 ? "a stream" : fmt::format("{} samples", batching[0]), batching[1]);
  }
  if ((position > 0 || consumed > 0) && sampling[0] != feed_->fingerprint())
    fail("Loader", "it was saved on its way through the data, and its weights, lengths or shuffle_buffer now differ");
  if (position > feed_->batches())
    fail("Loader", "it was saved after batch {} of an epoch, which now has only {}", position, feed_->batches());

  auto place = std::tie(seed_, epoch_, passes_, position_, pass_, consumed_, resumes_);
  undo.emplace_back([place, old = std::tuple(seed_, epoch_, passes_, position_, pass_, consumed_, resumes_)]() mutable {
    place = old;
  });
  place = std::tuple(progress[0], progress[1], progress[2], position, pass, consumed, true);
}

}  // namespace spool::data
