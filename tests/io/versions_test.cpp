#include <map>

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

struct AroundImported : nn::Module {
  onnx::Model& body = child("body", onnx::load(test_file("onnx/weights.onnx")));
  Tensor& shift = param("shift", zeros({3}));
};

// version1_imported.ckpt has that module and Adam after three steps, from an importer that trained the mask, kept
// "onnx::MatMul_7" at the root, and had neither the scalar nor the weights in Constant nodes.
TEST(Checkpoints, OfVersionOneFitAnImportedModel) {
  const auto path = test_file("io/version1_imported.ckpt");
  AroundImported net;
  optim::Adam adam(net.parameters(), {.lr = 0.1});
  load_checkpoint(path, net, adam);
  const auto entry = [](const StateDict& state, const std::string& name) {
    return std::ranges::find(state, name, &NamedTensor::name)->tensor;
  };
  const StateDict stored = load(path);
  const std::map<std::string, std::pair<std::string, int>> earlier{
      {"body.layer.0.fc.bias", {"body.layer.0.fc.bias", 1}},
      {"body.head.weight", {"body.head.weight", 2}},
      {"body.layer.0.fc.onnx::MatMul_7", {"body.onnx::MatMul_7", 3}},
      {"shift", {"shift", 4}}};
  for (int position = 0; const auto& [name, tensor] : net.named_parameters()) {
    const Tensor mean = entry(adam.state_dict(), "Adam." + std::to_string(position++) + ".mean");
    if (!earlier.contains(name)) {
      EXPECT_TRUE(near(mean, zeros_like(tensor), 0)) << name;
      continue;
    }
    const auto& [old_name, old_position] = earlier.at(name);
    EXPECT_TRUE(near(tensor, entry(stored, "0." + old_name), 0)) << name;
    EXPECT_TRUE(near(mean, entry(stored, "1.Adam." + std::to_string(old_position) + ".moment0"), 0)) << name;
  }
  EXPECT_TRUE(holds(entry(net.state_dict(), "body.logit_scale"), {1.5}, 0));

  StateDict incomplete = snapshot(net);
  std::erase_if(incomplete, [](const NamedTensor& each) { return each.name == "body.logit_scale"; });
  EXPECT_ERROR(net.load_state_dict(incomplete), "body.logit_scale is missing");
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
