#include "tests/support/testing.h"

namespace spool::testing {
namespace {

/// A run with every kind of part. version1_whole.ckpt and version2.ckpt were written after `advance(5)`, each by a
/// Spool of its version.
struct StoredRun {
  StoredRun() {
    adam.add_group({b}, {.lr = 0.2, .weight_decay = 0.1});
    rmsprop.add_group({c}, {.lr = 0.1, .momentum = 0.5});
  }

  void advance(int64_t until) {
    while (true) {
      for (const auto& [x] : loader) {
        const Tensor noisy = x + rand({2});
        scaler.step(adam, sum(sin(a * noisy + b)) * (steps == 1 ? INFINITY : 1));
        rmsprop.step(backward(sum(cos(c * noisy))));
        plateau.observe(1);
        total += noisy;
        history.push_back(sum(noisy).item<double>());
        if (++steps == until) return;
      }
    }
  }

  void with_parts(const auto& action) { action(a, b, c, adam, rmsprop, scaler, loader, steps, history, total); }

  Tensor a = parameter(ones({2}));
  Tensor b = parameter(ones({2}));
  Tensor c = parameter(ones({2}));
  optim::Plateau plateau{0.1, {.factor = 0.5, .patience = 1}};
  optim::Adam adam{{a, b}, {.lr = optim::warm_up(1, plateau), .accumulate = 2}};
  optim::RMSProp rmsprop{{c}};
  optim::LossScaler scaler{{.init_scale = 8, .growth_interval = 2}};
  data::Loader<1> loader{data::tensors(arange(6)), {.batch_size = 2, .shuffle = true, .seed = 3}};
  int64_t steps = 0;
  std::vector<double> history;
  Tensor total = zeros({2});
};

TEST(Checkpoints, OfEachVersionResumeWhole) {
  manual_seed(0);
  StoredRun unbroken;
  unbroken.advance(12);
  for (const std::string name : {"io/version1_whole.ckpt", "io/version2.ckpt"}) {
    StoredRun run;
    run.with_parts([&](auto&... parts) { load_checkpoint(test_file(name), parts...); });
    EXPECT_EQ(run.steps, 5);
    run.advance(12);
    const auto results = [](const StoredRun& each) {
      return Tensors{each.a, each.b, each.c, each.total, each.scaler.scale(), tensor(each.history)};
    };
    EXPECT_TRUE(near(results(run), results(unbroken))) << name;
  }
}

TEST(Checkpoints, OfVersionOneLackTheMomentsThatAGroupNowInherits) {
  StoredRun run;
  run.rmsprop = optim::RMSProp({run.c}, {.centered = true});
  run.rmsprop.add_group({run.c}, {.lr = 0.1, .momentum = 0.5});
  const auto path = test_file("io/version1_whole.ckpt");
  run.with_parts([&](auto&... parts) { load_checkpoint(path, parts...); });
  const auto entry = [](const StateDict& state, const std::string& name) {
    return std::ranges::find(state, name, &NamedTensor::name)->tensor;
  };
  EXPECT_TRUE(holds(entry(run.rmsprop.state_dict(), "RMSProp.0.mean"), {0, 0}, 0));
  EXPECT_TRUE(near(entry(run.rmsprop.state_dict(), "RMSProp.0.velocity"), entry(load(path), "4.RMSProp.0.moment1"), 0));
}

TEST(Checkpoints, VersionOneStillOpens) {
  nn::Linear layer(2, 1);
  optim::Adam adam(layer.parameters(), {.lr = 0.1});
  data::Loader loader(data::tensors(arange(5)), {.batch_size = 2, .shuffle = true});
  load_checkpoint(test_file("io/version1.ckpt"), layer, adam, loader);
  EXPECT_TRUE(holds(layer.weight, {0.9, 1.9}));
  EXPECT_EQ(adam.completed_steps(), 1);
  EXPECT_EQ(loader.position(), 1);
}

}  // namespace
}  // namespace spool::testing
