#include <atomic>

#include "tests/support/testing.h"

namespace spool::testing {
namespace {

template <std::size_t kFields>
std::vector<double> epoch_of(data::Loader<kFields>& loader) {
  Tensors batches;
  for (const auto& batch : loader) batches.push_back(batch[0].flatten());
  return cat(batches).to_vector<double>();
}

const data::Dataset<1> kNoisy(23, [](int64_t index) { return std::array{rand({}) + index}; });

TEST(Loader, VisitsEachSampleOnceInANewOrder) {
  data::Loader loader(data::tensors(arange(23), zeros({23, 2})), {.batch_size = 5, .shuffle = true});
  const std::vector<double> first = epoch_of(loader);
  EXPECT_NE(first, epoch_of(loader));
  EXPECT_TRUE(near(sort(tensor(first)).values, arange(23)));
  EXPECT_EQ(loader.epoch(), 2);
  EXPECT_EQ(loader.size(), 5);
  data::Loader whole_batches(kNoisy, {.batch_size = 5, .drop_last = true});
  EXPECT_EQ(epoch_of(whole_batches).size(), 20U);
}

TEST(Loader, BatchesDependOnTheSeedAlone) {
  const auto two_epochs = [](int workers, int64_t seed) {
    data::Loader loader(kNoisy, {.batch_size = 4, .shuffle = true, .num_workers = workers, .seed = seed});
    return std::pair(epoch_of(loader), epoch_of(loader));
  };
  EXPECT_EQ(two_epochs(0, 1), two_epochs(3, 1));
  EXPECT_NE(two_epochs(0, 1), two_epochs(0, 2));
}

TEST(Loader, ALoopThatIsLeftCostsTheNextNoSample) {
  std::atomic<int> reads = 0;
  const data::Dataset counted(1000, [&](int64_t index) { return ++reads, std::array{full({}, index)}; });
  data::Loader loader(counted, {.batch_size = 2, .num_workers = 2});
  EXPECT_TRUE(holds((*loader.begin())[0], {0, 1}));
  EXPECT_LE(reads, 2 * (1 + 2 * 2));
  EXPECT_EQ(epoch_of(loader).size(), 1000U);
}

TEST(Loader, WholeBatchesDrawFromTheSeedToo) {
  const auto epoch = [](int workers) {
    data::Source source = kNoisy.source();
    source.batch = [](std::span<const int64_t> indices) { return Tensors{rand({std::ssize(indices)})}; };
    data::Loader loader(data::Dataset<1>(source), {.batch_size = 4, .num_workers = workers, .seed = 1});
    return epoch_of(loader);
  };
  EXPECT_EQ(epoch(0), epoch(3));
}

TEST(Loader, TheLoopUnderWayFollowsALoad) {
  data::Loader loader(kNoisy, {.batch_size = 4, .shuffle = true});
  auto batch = loader.begin();
  static_cast<void>(loader.begin());  // A look at another order does not change which loop is saved.
  ++batch;
  const StateDict state = loader.state_dict();
  const Tensor third = (*++batch)[0];
  ++batch;
  loader.load_state_dict(state);
  EXPECT_TRUE(near((*++batch)[0], third, 0));
  EXPECT_EQ(loader.position(), 3);
}

TEST(Loader, PadsUnevenSequences) {
  const data::Dataset uneven(3, [](int64_t index) { return std::array{ones({index, 1}), full({}, index)}; });
  data::Loader padded(uneven, {.batch_size = 3, .pad_value = -1});
  EXPECT_EQ(epoch_of(padded), (std::vector<double>{-1, -1, 1, -1, 1, 1}));
  data::Loader plain(uneven, {.batch_size = 3});
  EXPECT_ERROR(epoch_of(plain), "[0, 1] in sample 0", "[1, 1] in sample 1", "pad_value");
}

TEST(Loader, AWorkersErrorComesAtItsTurn) {
  const data::Dataset broken(
      9, [](int64_t index) { return std::array{index == 5 ? data::read_npy("absent.npy") : zeros({})}; });
  data::Loader loader(broken, {.batch_size = 2, .num_workers = 4});
  EXPECT_ERROR(epoch_of(loader), "sample 5", "absent.npy", "No such file");
  EXPECT_EQ(loader.position(), 2);
}

TEST(Loader, ShardsShareEachBatch) {
  data::Loader whole(kNoisy, {.batch_size = 7, .shuffle = true, .seed = 0});
  std::vector<Tensors> parts(whole.size());
  std::vector<double> last_shares;
  for (int rank = 0; rank < 3; ++rank) {
    data::Loader shard(kNoisy, {.batch_size = 7, .shuffle = true, .seed = 0, .shard = {rank, 3}});
    for (const auto& [x] : shard) parts[shard.position() - 1].push_back(x);
    last_shares.push_back(shard.share());
  }
  for (const auto& [x] : whole) EXPECT_TRUE(near(cat(parts[whole.position() - 1]), x, 0));
  EXPECT_EQ(last_shares, (std::vector{0.5, 0.5, 0.0}));
}

TEST(Datasets, SplitAndSlide) {
  const auto firsts = [](const auto& dataset) {
    data::Loader loader(dataset, {.batch_size = 100});
    return epoch_of(loader);
  };
  const data::Dataset numbers = data::tensors(arange(10));
  const auto [some, others] = data::random_split(numbers, 0.7, 3);
  EXPECT_EQ(some.size(), 7);
  EXPECT_EQ(firsts(some), firsts(data::random_split(numbers, 0.7, 3).first));
  EXPECT_TRUE(near(sort(cat({tensor(firsts(some)), tensor(firsts(others))})).values, arange(10)));
  EXPECT_EQ(firsts(data::chronological_split(numbers, 0.6, 2).second), (std::vector<double>{8, 9}));
  EXPECT_ERROR(data::random_split(numbers, 0.99), "empty");

  const data::Dataset windows = data::sliding_windows(arange(10), 3, {.horizon = 2, .stride = 2});
  EXPECT_EQ(windows.size(), 3);
  EXPECT_TRUE(near({windows[2][0], windows[2][1]}, {arange(4, 7, 1), arange(7, 9, 1)}));
  EXPECT_ERROR(windows[3], "index 3");
  EXPECT_TRUE(
      holds(windows.map([](const Tensor& x, const Tensor& y) { return std::array{sum(x) + sum(y)}; })[0][0], {10}));
}

DEVICE_SUITE(Transforms);

TEST_P(Transforms, CropFlipResizeAndNormalize) {
  manual_seed(0);
  const Tensor image = arange(20, on_device(DType::u8)).reshape({1, 4, 5});
  EXPECT_TRUE(holds(data::center_crop(image, {2, 1}), {7, 12}));
  EXPECT_ERROR(data::crop(image, 3, 0, 2), "crop", "[1, 4, 5]");
  EXPECT_TRUE(near(data::random_flip(image, 1), flip(image, 2)));
  EXPECT_EQ(data::resize_shorter_side(image, 8).shape(), (Shape{1, 8, 10}));
  EXPECT_EQ(data::random_resized_crop(image.expand({2, 1, 4, 5}), 3).dtype(), DType::u8);
  EXPECT_TRUE(holds(data::normalize(full({2, 1, 1}, 51, on_device(DType::u8)), {0.1, 0.2}, {0.5}), {0.2, 0}));

  // Each image of a batch gets its own part, and every part can come up.
  const Tensor batch = image.expand({300, 1, 4, 5}).to(DType::i64);
  const Tensor parts = data::random_crop(batch, 3);
  const Tensor corners = parts.slice(2, 0, 1).slice(3, 0, 1);
  EXPECT_TRUE(near(parts - corners, data::crop(batch, 0, 0, 3)));
  EXPECT_TRUE(holds(any(one_hot(corners.flatten(), 8), 0), {1, 1, 1, 0, 0, 1, 1, 1}));
  EXPECT_NEAR(mean((data::random_flip(batch) != batch).select(3, 0).to(DType::f32)).item<float>(), 0.5, 0.1);
}

}  // namespace
}  // namespace spool::testing
