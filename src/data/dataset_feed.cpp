#include <algorithm>

#include "spool/ops/random.h"
#include "src/data/feed.h"
#include "src/data/sampler.h"

namespace spool::data {
namespace {

class DatasetFeed : public detail::Feed {
 public:
  DatasetFeed(Source source, const LoaderOptions& options, detail::Collate collate)
      : Feed(options, std::move(collate)), source_(std::move(source)), sampler_(source_.size, options) {}

  int64_t samples() const override { return source_.size; }
  int64_t batches() const override { return std::min(sampler_.batches(), options().max_batches.value_or(kEnd)); }
  int64_t fingerprint() const override { return sampler_.fingerprint(); }

  std::unique_ptr<Epoch> start(const Place& place) override {
    const LocalRandom random({.seed = place.seed, .offset = kOrderOffset});
    return std::make_unique<Ordered>(*this, place.seed);
  }

 private:
  struct Ordered : Epoch {
    Ordered(const DatasetFeed& feed, std::uint64_t seed) : feed(feed), seed(seed), order(feed.sampler_.draw()) {}

    std::optional<Batch> read(int64_t batch) override {
      const auto [start, whole] = order.batches[batch];
      const Source& source = feed.source_;
      if (source.batch && !feed.has_collate()) {
        const auto [first, count, share] = feed.stretch_of(whole);
        const LocalRandom random({.seed = derived_seed(seed, start + first)});
        return Batch{source.batch(std::span(order.indices).subspan(start + first, count)), share};
      }
      std::vector<Draw> draws;
      for (int64_t position = start; position < start + whole; ++position) {
        const int64_t index = order.indices[position];
        // A sample that is drawn twice is to be augmented in two ways.
        draws.push_back({index, derived_seed(seed, feed.sampler_.repeats_samples() ? position : index),
                         [&source, index] { return source.sample(index); }});
      }
      return feed.assemble(draws);
    }

    const DatasetFeed& feed;
    std::uint64_t seed;
    Order order;
  };

  Source source_;
  Sampler sampler_;
};

}  // namespace

std::shared_ptr<detail::Feed> feed_of(Source source, const LoaderOptions& options, detail::Collate collate) {
  return std::make_shared<DatasetFeed>(std::move(source), options, std::move(collate));
}

}  // namespace spool::data
