#include <fstream>

#include "tests/support/exports.h"
#include "tests/support/testing.h"

namespace spool::testing {
namespace {

DEVICE_SUITE(Parts);

TEST(Part, ThatIsOutOfOrderIsRefused) {
  const auto path = scratch_folder() / "run.ckpt";
  const auto expect_refused = [&](auto first, auto second) {
    save_checkpoint(path, first, second);
    EXPECT_ERROR(load_checkpoint(path, second, first), "part 1", "part 2");
    load_checkpoint(path, first, second);
  };
  expect_refused(7, 0.93);
  expect_refused(int64_t{7}, 2.0);
  expect_refused(7, int64_t{8});
  expect_refused(0.5F, 0.25);
  expect_refused(true, 1);
  expect_refused(std::vector{1, 2}, std::vector{1.0, 2.0});
  expect_refused(std::vector{1.0F}, ones({1}));
  expect_refused(1.0F, ones({}));
  expect_refused(ones({2}), ones({2}, {.dtype = DType::f64}));
  expect_refused(ones({2}), ones({3}));
}

TEST(Part, TakesANumberOfAnotherWidthOnlyIfItIsExact) {
  const auto path = scratch_folder() / "run.ckpt";
  int64_t wide = 0;
  int narrow = 0;
  float single = 0;
  save_checkpoint(path, 7);
  load_checkpoint(path, wide);
  EXPECT_EQ(wide, 7);
  EXPECT_ERROR(load_checkpoint(path, single), "f32", "i32");
  save_checkpoint(path, int64_t{1} << 40);
  EXPECT_ERROR(load_checkpoint(path, narrow), "cannot hold");
  save_checkpoint(path, 0.1);
  EXPECT_ERROR(load_checkpoint(path, single), "cannot hold");
}

TEST_P(Parts, ADefinedTensorIsFilledInPlace) {
  const auto path = scratch_folder() / "run.ckpt";
  save_checkpoint(path, reals({1, 2}), reals({3}), Tensor());
  const Tensor whole = zeros({2, 2}, on_device());
  Tensor column = whole.select(1, 0);
  Tensor undefined;
  Tensor stale = ones({1});
  load_checkpoint(path, column, undefined, stale);
  EXPECT_TRUE(holds(whole, {1, 0, 2, 0}));
  EXPECT_TRUE(holds(undefined, {3}));
  EXPECT_FALSE(stale.defined());

  Tensor other = zeros({3}, on_device());
  EXPECT_ERROR(load_checkpoint(path, other, undefined, stale), "[2]", "[3]");
  other = zeros({1}, on_device()).expand({2});
  EXPECT_ERROR(load_checkpoint(path, other, undefined, stale), "expanded");
  other = whole.select(0, 0);
  Tensor corner = other.slice(0, 1);
  EXPECT_ERROR(load_checkpoint(path, other, corner, stale), "tied");
}

struct Pair : nn::Module {
  Pair(bool is_tied, Device device) {
    if (is_tied) head.weight = embed.weight;
    to(device);
  }

  nn::Linear& head = child("head", nn::Linear(2, 3, {.bias = false}));
  nn::Embedding& embed = child("embed", nn::Embedding(3, 2));
};

TEST_P(Parts, TiedWeightsTakeOnlyEqualValues) {
  const auto path = scratch_folder() / "file";
  const Pair untied(false, device());
  Pair tied(true, device());
  const Tensor before = tied.embed.weight.clone();
  save_checkpoint(path, untied);
  EXPECT_ERROR(load_checkpoint(path, tied), "head.weight and embed.weight are tied");
  save_checkpoint(path, untied.head, untied.embed);
  EXPECT_ERROR(load_checkpoint(path, tied.head, tied.embed), "part 2", "tied");
  save(path, untied);
  EXPECT_ERROR(load(path, tied), "file", "tied");
  EXPECT_ERROR(nn::restore(tied, snapshot(untied)), "tied");
  EXPECT_TRUE(near(tied.embed.weight, before, 0));

  load(path, tied, {.skip = {"head"}});
  EXPECT_TRUE(near(tied.head.weight, untied.embed.weight, 0));
  tied.head.weight[0].fill_(NAN);
  save(path, tied);
  Pair other(true, device());
  load(path, other);
  EXPECT_TRUE(near(other.head.weight, tied.head.weight, 0));
}

TEST_P(Parts, AModuleCanTakeItsOwnTensorsInAnotherOrder) {
  Pair pair(false, device());
  const StateDict before = snapshot(pair);
  pair.load_state_dict({{"head.weight", pair.embed.weight}, {"embed.weight", pair.head.weight}});
  EXPECT_TRUE(near({pair.embed.weight, pair.head.weight}, {before[0].tensor, before[1].tensor}, 0));
}

/// A part of the user's, which writes in place and may throw halfway.
struct Average {
  StateDict state_dict() const { return layer.state_dict(); }
  void load_state_dict(const StateDict& state) {
    layer.load_state_dict(state);
    if (std::exchange(throws, false)) throw std::runtime_error("halfway");
  }

  nn::Linear layer{1, 1};
  bool throws = false;
};

struct Everything {
  Everything(Device device, int steps) : epoch(steps), losses(steps) {
    model.to(device);
    average.layer.to(device);
    auto batch = loader.begin();
    for (int step = 0; step < steps; ++step, ++batch) {
      scaler.step(adam, sum(model.weight));
      plateau.observe(1);
    }
    adam.set_learning_rate(steps, 0);
  }

  template <class Last>
  void load(const std::filesystem::path& path, Last last) {
    load_checkpoint(path, model, adam, loader, scaler, epoch, losses, ema, average, last);
  }

  template <class Last>
  std::string save(const std::filesystem::path& path, const Last& last) const {
    save_checkpoint(path, model, adam, loader, scaler, epoch, losses, ema, average, last);
    std::ifstream file(path, std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
  }

  nn::Linear model{2, 2};
  optim::Plateau plateau{1, {.patience = 0}};
  optim::Adam adam{model.parameters(), {.lr = plateau}};
  data::Loader<1> loader{data::tensors(arange(9)), {.shuffle = true}};
  optim::LossScaler scaler{{.growth_interval = 1}};
  int epoch;
  std::vector<float> losses;
  Tensor ema = randn({2});
  Average average;
};

TEST_P(Parts, AFailedLoadChangesNoKindOfPart) {
  const auto folder = scratch_folder();
  const optim::SGD sgd({parameter(ones({1}))});
  Everything(device(), 3).save(folder / "other.ckpt", sgd);
  Everything run(device(), 1);
  const std::string before = run.save(folder / "own.ckpt", 0);
  EXPECT_ERROR(run.load(folder / "other.ckpt", optim::Adam(sgd.parameters())), "part 9");
  EXPECT_EQ(run.save(folder / "own.ckpt", 0), before);
  run.average.throws = true;
  EXPECT_THROW(run.load(folder / "other.ckpt", optim::SGD(sgd.parameters())), std::runtime_error);
  EXPECT_EQ(run.save(folder / "own.ckpt", 0), before);
  static_cast<void>(run.loader.begin());
  EXPECT_EQ(run.loader.position(), 1);
}

}  // namespace
}  // namespace spool::testing
