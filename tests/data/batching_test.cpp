#include <atomic>
#include <set>

#include "tests/support/testing.h"

namespace spool::testing {
namespace {

using Numbers = std::vector<double>;
using Batches = std::vector<Numbers>;

constexpr int64_t kCount = 23;
const data::Dataset<1> kNoisy(kCount, [](int64_t index) { return std::array{rand({}) / 2 + index}; });

Tensor lengths() { return remainder(arange(kCount) * 7, 10) + 1; }

/// 0, 1, 2 and so on, with noise from the reader and from `map`.
data::Stream<1> noisy_stream(int64_t count) {
  const data::Stream numbers(
      [] { return [next = 0]() mutable { return std::optional(std::array{rand({}) / 4 + next++}); }; });
  return numbers.take(count).map([](const Tensor& x) { return std::array{x + rand({}) / 4}; });
}

template <std::size_t kFields>
Batches epoch_of(data::Loader<kFields>& loader) {
  Batches batches;
  for (const auto& batch : loader) batches.push_back(batch[0].template to_vector<double>());
  return batches;
}

/// The samples' numbers, without the noise.
Numbers indices_in(const Batches& batches) {
  Numbers indices;
  for (const Numbers& batch : batches) {
    for (const double each : batch) indices.push_back(std::floor(each));
  }
  return indices;
}

bool has_each_once(Numbers indices, int64_t count) {
  std::ranges::sort(indices);
  return indices == arange(count).to_vector<double>();
}

/// Makes a loader of one kind, whose options already have a seed, workers and a shard.
using Make = std::function<data::Loader<1>(data::LoaderOptions)>;

std::vector<Make> all_kinds() {
  using Options = data::LoaderOptions;
  const std::function<void(Options&)> for_datasets[]{
      [](Options& each) { each.max_batches = 3; },
      [](Options& each) { each.weights = arange(kCount); },
      [](Options& each) { each.weights = arange(kCount), each.replacement = false, each.num_samples = 9; },
      [](Options& each) { each.lengths = lengths(); },
      [](Options& each) { each.lengths = lengths(), each.max_tokens = 20; },
      [](Options& each) { each.lengths = each.weights = lengths(), each.drop_last = true, each.max_batches = 4; }};
  std::vector<Make> kinds;
  for (const auto& change : for_datasets)
    kinds.emplace_back([change](Options options) { return change(options), data::Loader(kNoisy, options); });
  for (const std::optional<int64_t> cap : {std::optional<int64_t>(), {2}, {5}}) {
    for (const bool drop_last : {false, true}) {
      kinds.emplace_back([=](Options options) {
        options.shuffle_buffer = 6, options.max_batches = cap, options.drop_last = drop_last;
        return data::Loader(noisy_stream(kCount), options);
      });
    }
  }
  return kinds;
}

data::LoaderOptions options_with(int workers, int64_t seed = 1, const data::Shard& shard = {}) {
  return {.batch_size = 5, .shuffle = true, .num_workers = workers, .seed = seed, .shard = shard};
}

/// The batches up to the end of the fourth epoch, with an empty one at the end of each, and the state after each.
Batches run(data::Loader<1>& loader, std::vector<StateDict>* states = nullptr) {
  Batches batches;
  const auto add = [&](const Numbers& batch) {
    batches.push_back(batch);
    if (states != nullptr) states->push_back(loader.state_dict());
  };
  while (loader.epoch() < 4) {
    for (const auto& [x] : loader) add(x.to_vector<double>());
    add({});
  }
  return batches;
}

TEST(Loader, EveryKindResumesFromEveryBatch) {
  for (int kind = 0; const Make& make : all_kinds()) {
    std::vector<StateDict> states;
    data::Loader unbroken = make(options_with(3));
    const Batches expected = run(unbroken, &states);
    for (int64_t done = 1; done <= std::ssize(states); ++done) {
      data::Loader resumed = make(options_with(done % 2 == 0 ? 0 : 2, 99));
      resumed.load_state_dict(states[done - 1]);
      EXPECT_EQ(run(resumed), Batches(expected.begin() + done, expected.end())) << kind << " after " << done;
    }
    ++kind;
  }
}

TEST(Loader, EveryKindIsSharedByItsShards) {
  for (int kind = 0; const Make& make : all_kinds()) {
    data::Loader whole = make(options_with(0));
    const Batches expected = run(whole);
    Batches joined(expected.size());
    for (int rank = 0; rank < 4; ++rank) {
      data::Loader shard = make(options_with(rank % 2, 1, {rank, 4}));
      for (std::size_t batch = 0; shard.epoch() < 4; ++batch) {
        for (const auto& [x] : shard) {
          EXPECT_DOUBLE_EQ(shard.share() * expected.at(batch).size(), x.numel());
          std::ranges::copy(x.to_vector<double>(), std::back_inserter(joined.at(batch++)));
        }
      }
    }
    EXPECT_EQ(joined, expected) << kind++;
  }
}

TEST(Loader, RefusesToResumeInAnotherOrder) {
  const auto state_within = [](data::Loader<1> loader) { return loader.begin(), loader.state_dict(); };
  data::Loader weighted(kNoisy, {.weights = lengths()});
  EXPECT_ERROR(weighted.load_state_dict(state_within(data::Loader(kNoisy, {.weights = lengths() + 1}))), "weights");
  data::Loader stream(noisy_stream(9), {.max_batches = 5, .shuffle_buffer = 2});
  EXPECT_ERROR(stream.load_state_dict(state_within(weighted)), "23 samples");
  epoch_of(stream);
  data::Loader other_buffer(noisy_stream(9), {.shuffle_buffer = 3});
  EXPECT_ERROR(other_buffer.load_state_dict(stream.state_dict()), "shuffle_buffer");
  data::Loader shorter(noisy_stream(3), {.shuffle_buffer = 2});
  shorter.load_state_dict(stream.state_dict());
  EXPECT_ERROR(shorter.begin(), "ends after 3 samples");
}

TEST(Loader, DrawsInProportionToTheWeights) {
  const Tensor weights = tensor({0.0, 1.0, 3.0});
  data::Loader loader(kNoisy.subset({0, 1, 2}),
                      {.batch_size = 2000, .seed = 0, .weights = weights, .num_samples = 2000});
  const Batches batches = epoch_of(loader);
  EXPECT_EQ(std::ranges::count(indices_in(batches), 0), 0);
  EXPECT_NEAR(std::ranges::count(indices_in(batches), 2), 1500, 60);
  EXPECT_GT(std::set(batches[0].begin(), batches[0].end()).size(), 1900U);  // Each repeat has noise of its own.

  data::Loader once(kNoisy, {.weights = lengths(), .replacement = false});
  EXPECT_TRUE(has_each_once(indices_in(epoch_of(once)), kCount));
  EXPECT_ERROR(data::Loader(kNoisy, {.weights = weights}), "[23]", "[3]");
  EXPECT_ERROR(data::Loader(kNoisy, {.weights = 5 - lengths()}), "sample 1 has -3");
  EXPECT_ERROR(data::Loader(kNoisy, {.weights = arange(kCount), .replacement = false}), "the 22 that");
}

TEST(Loader, BatchesByLength) {
  const Tensor sizes = remainder(arange(1000) * 37, 100) + 1;
  const data::Dataset samples = data::tensors(arange(1000), sizes);
  for (const std::optional<int64_t> max_tokens : {std::optional<int64_t>(), {300}}) {
    data::Loader loader(samples, {.batch_size = 8, .shuffle = true, .lengths = sizes, .max_tokens = max_tokens});
    int64_t padded = 0;
    std::vector<int64_t> longest;
    for (const auto& [index, size] : loader) {
      longest.push_back(max(size).item<int64_t>());
      padded += longest.back() * size.numel();
      EXPECT_LE(longest.back() * size.numel(), max_tokens.value_or(800));
    }
    EXPECT_EQ(std::ssize(longest), loader.size());
    EXPECT_LT(padded, 1.05 * sum(sizes).item<double>());
    EXPECT_FALSE(std::is_sorted(longest.begin(), longest.begin() + 10));
    EXPECT_TRUE(has_each_once(indices_in(epoch_of(loader)), 1000));
  }
  EXPECT_ERROR(data::Loader(samples, {.lengths = sizes, .max_tokens = 99}), "length 100");
}

TEST(Loader, PadsEachFieldWithItsOwnValueOrCollates) {
  const data::Dataset pairs(2, [](int64_t index) { return std::array{full({index + 1}, 7), full({2 - index}, 8)}; });
  data::Loader padded(pairs, {.batch_size = 2, .pad_values = {0, -100}});
  const auto [source, target] = *padded.begin();
  EXPECT_TRUE(holds(source, {7, 0, 7, 7}) && holds(target, {8, 8, 8, -100}));
  EXPECT_ERROR(data::Loader(pairs, {.batch_size = 2, .pad_values = {0, std::nullopt}}).begin(), "field 1");
  EXPECT_ERROR(data::Loader(pairs, {.pad_values = {0}}).begin(), "1 pad_values for 2 fields");
  EXPECT_ERROR(data::stack_padded({zeros({1}, {.dtype = DType::u8})}, -100), "u8", "-100");

  const auto collate = [](const auto& samples) {
    Tensors sources;
    for (const auto& [first, second] : samples) sources.push_back(first);
    const Tensor time_first = data::stack_padded(sources, -1).transpose(0, 1);
    return std::array{time_first, time_first >= 0, rand({})};
  };
  data::Loader<3> collated(pairs, {.batch_size = 2, .seed = 0}, collate);
  const auto [tokens, mask, noise] = *collated.begin();
  EXPECT_TRUE(holds(tokens, {7, 7, -1, 7}) && holds(mask, {1, 1, 0, 1}));
  EXPECT_TRUE(
      near((*data::Loader(pairs, {.batch_size = 2, .num_workers = 2, .seed = 0}, collate).begin())[2], noise, 0));
  data::Loader idle(pairs, {.shard = {1, 2}}, collate);
  EXPECT_EQ((*idle.begin())[0].shape(), (Shape{1, 1}));
  EXPECT_EQ(idle.share(), 0);
}

TEST(Streams, AreShuffledWithinTheirBuffer) {
  data::Loader plain(noisy_stream(50), {.batch_size = 8, .num_workers = 2});
  EXPECT_EQ(indices_in(epoch_of(plain)), arange(50).to_vector<double>());
  EXPECT_ERROR(plain.size(), "max_batches");
  data::Loader shuffled(noisy_stream(50), {.batch_size = 8, .shuffle_buffer = 10});
  const Numbers order = indices_in(epoch_of(shuffled));
  EXPECT_TRUE(has_each_once(order, 50));
  for (int position = 0; position < 50; ++position) EXPECT_LT(order[position], position + 10);
  EXPECT_NE(order, indices_in(epoch_of(shuffled)));
  EXPECT_ERROR(data::Loader(noisy_stream(5), {.shuffle = true}), "shuffle_buffer");
  EXPECT_ERROR(data::Loader(noisy_stream(5), {.weights = ones({5})}), "need a dataset");
  EXPECT_ERROR(data::Loader(noisy_stream(0)).begin(), "no batch");
}

TEST(Streams, GoOnAfterACappedEpochAndMapOnlyWhatIsHandedOut) {
  std::atomic<int> openings = 0;
  std::atomic<int> mapped = 0;
  const data::Stream endless([&] {
    ++openings;
    return [next = 0]() mutable { return std::optional(std::array{full({}, next++)}); };
  });
  const data::Stream counted = endless.map([&](const Tensor& x) { return ++mapped, std::array{x}; });
  const data::LoaderOptions options{.batch_size = 2, .num_workers = 2, .shard = {1, 2}, .max_batches = 2};
  data::Loader loader(counted, options);
  EXPECT_EQ(epoch_of(loader), (Batches{{1}, {3}}));
  EXPECT_EQ(epoch_of(loader), (Batches{{5}, {7}}));
  EXPECT_EQ(openings, 1);
  data::Loader resumed(counted, options);
  resumed.load_state_dict(loader.state_dict());
  EXPECT_EQ(epoch_of(resumed), (Batches{{9}, {11}}));
  EXPECT_EQ(mapped, 6);

  data::Loader short_one(endless.take(4), {.batch_size = 2, .max_batches = 2});
  EXPECT_EQ(epoch_of(short_one), epoch_of(short_one));
}

TEST(Streams, AReadersErrorComesAtItsTurn) {
  const data::Stream broken([] {
    return [next = 0]() mutable {
      return std::optional(std::array{next++ == 5 ? data::read_npy("absent.npy") : zeros({})});
    };
  });
  data::Loader loader(broken, {.batch_size = 2, .num_workers = 4});
  EXPECT_ERROR(epoch_of(loader), "sample 5", "absent.npy");
  EXPECT_EQ(loader.position(), 2);
}

}  // namespace
}  // namespace spool::testing
