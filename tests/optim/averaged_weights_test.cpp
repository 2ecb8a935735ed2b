#include "tests/support/exports.h"
#include "tests/support/reference.h"

namespace spool::testing {
namespace {

using optim::AveragedWeights;

COMPILE_SUITE(Averaging);

TEST_P(Averaging, AveragesArePyTorchs) {
  const Tensor weights = randn({6, 1, 3}, on_device(DType::f64));
  nn::Linear layer(3, 1, {.bias = false});
  AveragedWeights moving(layer, {.decay = 0.9});
  AveragedWeights even(layer, {.decay = std::nullopt});
  layer.to(DType::f64);
  layer.to(device());
  auto update = compile([&](const Tensor& weight) {
    layer.weight.copy_(weight);
    moving.update();
    even.update();
  });
  for (const Tensor& weight : unbind(weights)) update(weight);
  EXPECT_TRUE(
      matches_pytorch("averages", {{"weights", weights}}, {moving.weights()[0].tensor, even.weights()[0].tensor}));
}

TEST_P(Averaging, RefusesAModelThatHasChanged) {
  nn::Sequential model(nn::Linear(4, 5), nn::Linear(5, 2));
  AveragedWeights average(model);
  average.update();
  model.set_submodule("1", nn::Linear(5, 2));
  EXPECT_ERROR(average.update(), "1.weight", "replaced");
  EXPECT_ERROR(average.weights(), "1.weight");
  EXPECT_ERROR(average.apply(), "1.weight");
}

TEST_P(Averaging, TheAverageIsLentToTheModelAndResumes) {
  nn::BatchNorm1d layer(1);
  layer.to(DType::bf16);
  layer.to(device());
  const auto path = scratch_folder() / "run.ckpt";
  AveragedWeights first(layer, {.decay = 0.999});
  first.update();
  save_checkpoint(path, first);
  layer.weight.fill_(2);
  layer.running_mean.fill_(5);
  AveragedWeights average(layer, {.decay = 0.999});
  load_checkpoint(path, average);
  // Each update is too small for bf16.
  for (int count = 0; count < 693; ++count) average.update();
  {
    const auto applied = average.apply();
    EXPECT_TRUE(holds(cat({layer.weight, layer.running_mean}), {1.5, 5}, 0));
    EXPECT_ERROR(average.update(), "applied");
  }
  EXPECT_TRUE(holds(layer.weight, {2}, 0));
  nn::BatchNorm1d copy = nn::deep_copy(layer);
  copy.load_state_dict(average.weights());
  EXPECT_TRUE(holds(cat({copy.weight, copy.running_mean}), {1.5, 5}, 0));

  AveragedWeights with_buffers(layer, {.decay = 0.5, .use_buffers = true});
  with_buffers.update();
  layer.running_mean.fill_(1);
  with_buffers.update();
  copy.load_state_dict(with_buffers.weights());
  EXPECT_TRUE(holds(copy.running_mean, {3}, 0));
  EXPECT_ERROR(AveragedWeights(layer, {.decay = 2}), "decay");
}

}  // namespace
}  // namespace spool::testing
