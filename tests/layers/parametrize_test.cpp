#include <thread>

#include "tests/support/exports.h"
#include "tests/support/reference.h"

namespace spool::testing {
namespace {

DEVICE_SUITE(Parametrizations);

/// A layer that knows nothing of hooks, with its weight as GPT-2 has it.
struct Projection : nn::Module {
  Tensor& weight = param("weight", randn({4, 6}));
  Tensor operator()(const Tensor& x) const { return matmul(x, weight); }
};

std::string names_of(const StateDict& tensors) {
  std::string names;
  for (const auto& [name, tensor] : tensors) names += name + " ";
  return names;
}

Tensor symmetric(const Tensor& weight) { return (weight + weight.transpose(0, 1)) / 2; }

TEST_P(Parametrizations, StepsChainAndAnEarlierOptimizerTrainsThem) {
  nn::Linear layer(3, 3, {.bias = false});
  optim::SGD sgd(layer.parameters(), {.lr = 0.5});
  const Tensor original = layer.weight;
  nn::register_parametrization(layer, "weight", symmetric);
  nn::register_parametrization(layer, "weight", nn::Tanh());
  layer.to(device());
  EXPECT_EQ(names_of(layer.state_dict()), "parametrizations.weight.original ");
  EXPECT_EQ(layer.weight.device(), device());
  EXPECT_ERROR(layer.weight.to_vector<float>(), "no values");

  const Tensor x = eye(3, on_device());
  auto step = compile([&] { sgd.step(backward(sum(square(layer(x) - 0.5)))); });
  for (int count = 0; count < 40; ++count) step();
  EXPECT_TRUE(near(layer(x), full({3, 3}, 0.5), 1e-4));
  EXPECT_TRUE(near(layer(x), tanh(symmetric(original))));

  nn::remove_parametrizations(layer, "weight");
  EXPECT_TRUE(layer.weight.is(original));
  EXPECT_TRUE(near(original, full({3, 3}, 0.5), 1e-4));
  EXPECT_EQ(layer.modules().size(), 1U);
}

TEST_P(Parametrizations, SpectralNormTrainsAsPyTorchs) {
  for (const bool compiles : {false, true}) {
    manual_seed(3);
    nn::Linear layer = nn::spectral_norm(nn::Linear(4, 3), {.n_power_iterations = 2});
    layer.to(DType::f64);
    layer.to(device());
    const Tensor x = randn({2, 4}, on_device(DType::f64));
    StateDict given = nn::snapshot(layer);
    given.push_back({"x", x});
    optim::SGD sgd(layer.parameters(), {.lr = 0.3});
    const auto step = [&] {
      const Tensor first = layer(x);
      sgd.step(backward(sum(sin(first * layer(-2 * x)))));
    };
    auto compiled = compile(step);
    for (int count = 0; count < 4; ++count) compiles ? compiled() : step();
    Tensors state;
    for (const auto& [name, tensor] : layer.state_dict()) state.push_back(tensor);
    EXPECT_TRUE(matches_pytorch("spectral_training", given, state));
  }
}

TEST_P(Parametrizations, LoRATrainsOnlyItsFactorsAndMerges) {
  nn::Sequential model;
  model.append("own", Projection());
  model.append("out", nn::Linear(6, 2));
  model.to(device());
  const Tensor x = randn({8, 4}, on_device());
  const StateDict before = nn::snapshot(model);
  const Tensor start = model(x);
  nn::add_lora(model, {"own"}, {.rank = 2, .fan_in_fan_out = true});
  nn::add_lora(model, {"out.weight"}, {.rank = 1});
  EXPECT_TRUE(near(model(x), start, 0));
  EXPECT_EQ(model.state_dict()[1].name, "own.parametrizations.weight.0.lora_A");
  EXPECT_EQ(model.state_dict()[1].tensor.shape(), Shape({2, 4}));

  optim::Adam adam(model.parameters(), {.lr = 0.01});
  const auto loss = [&] { return mean(square(recompute_in_backward(std::ref(model), x))); };
  EXPECT_EQ(backward(loss()).collect().size(), 4U);
  for (int count = 0; count < 50; ++count) adam.step(backward(loss()));
  const Tensor tuned = model(x);
  EXPECT_LT(norm(tuned).item<float>(), norm(start).item<float>() / 2);

  nn::Sequential merged = nn::deep_copy(model);
  nn::merge_parametrizations(merged);
  EXPECT_EQ(names_of(merged.state_dict()), names_of(before));
  EXPECT_TRUE(near(merged(x), tuned));
  for (const std::string path : {"own.weight", "out.weight"})
    nn::remove_parametrizations(model, path, {.leave_parametrized = false});
  EXPECT_TRUE(near(model(x), start, 0));
}

TEST(Parametrization, APlainModuleNeedsItsWeightsCached) {
  Projection layer;
  const Tensor original = layer.weight;
  int computations = 0;
  nn::register_parametrization(layer, "weight", [&](const Tensor& weight) { return ++computations, 2 * weight; });
  EXPECT_ERROR(layer(eye(4)), "no values");
  computations = 0;
  const nn::CachedWeights cached(layer);
  EXPECT_TRUE(near(layer(eye(4)) + layer(eye(4)), 4 * original));
  EXPECT_EQ(computations, 1);
  EXPECT_ERROR(nn::merge_parametrizations(layer), "cached");
}

TEST(Parametrization, MergingLeavesATiedTensorToItsOtherUsers) {
  nn::Sequential model(nn::Embedding(3, 2), nn::Linear(2, 3));
  model.at<nn::Linear>(1).weight = model.at<nn::Embedding>(0).weight;
  nn::register_parametrization(model, "1.weight", nn::Sigmoid());
  const Tensor logits = model(arange(3));
  nn::merge_parametrizations(model);
  EXPECT_TRUE(near(model(arange(3)), logits, 0));
}

TEST(Parametrization, TwoThreadsShareALayer) {
  const nn::Linear layer = nn::weight_norm(nn::Linear(3, 2));
  const Tensor expected = layer(eye(3));
  const auto infer = [&] {
    const NoGrad inference;
    for (int count = 0; count < 200; ++count) EXPECT_TRUE(near(layer(eye(3)), expected, 0));
  };
  const std::jthread other(infer);
  infer();
}

TEST(Parametrization, IsExportedMergedAndAppliesToImportedModels) {
  nn::Sequential model(nn::spectral_norm(nn::Linear(3, 4)), nn::weight_norm(nn::Linear(4, 2)));
  const Tensor x = randn({5, 3});
  Export exported("parametrized");
  onnx::save(exported.model(), model, {x}, {.inputs = {{"x", {"batch"}}}});
  model.eval();
  exported.expect({x}, {model(x)});
  EXPECT_EQ(onnx::inspect(exported.model()).operator_counts, (std::map<std::string, int64_t>{{"Gemm", 2}}));
  onnx::Model imported = onnx::load(exported.model());
  EXPECT_EQ(names_of(imported.named_parameters()), "0.weight 0.bias 1.weight 1.bias ");

  nn::add_lora(imported, {"1"});
  optim::SGD(imported.parameters(), {.lr = 0.1}).step(backward(sum(imported(x)[0])));
  EXPECT_FALSE(near(imported(x)[0], model(x), 1e-3));
  const auto path = scratch_folder() / "tuned.onnx";
  imported.save(path);
  EXPECT_TRUE(near(onnx::load(path)(x), imported(x)));
  EXPECT_EQ(onnx::load(path).parameters().size(), 4U);
}

TEST(Parametrization, ARecurrentLayerIsExportedAsOneNode) {
  nn::GRU gru = nn::weight_norm(nn::GRU(2, 3), {.name = "weight_hh_l0"});
  const Tensor x = randn({4, 1, 2});
  const auto path = scratch_folder() / "gru.onnx";
  onnx::save(path, gru, {x});
  EXPECT_EQ(onnx::inspect(path).operator_counts.at("GRU"), 1);
  EXPECT_TRUE(near(onnx::load(path)(x)[0], gru(x).output));
}

TEST(Parametrization, MistakesAreNamedAndChangeNothing) {
  nn::Sequential model(nn::Linear(3, 2), nn::BatchNorm1d(2));
  const std::string names = names_of(model.state_dict());
  EXPECT_ERROR(nn::register_parametrization(model, "0.weight", nn::Softmax(5)), "softmax");
  EXPECT_ERROR(nn::register_parametrization(model, "0.weight", [](const Tensor& w) { return w[0]; }), "[2, 3]", "[3]");
  EXPECT_ERROR(nn::register_parametrization(model, "1.running_mean", relu), "no parameter \"1.running_mean\"");
  EXPECT_ERROR(nn::remove_parametrizations(model, "0.weight"), "not parametrized");
  EXPECT_ERROR(nn::add_lora(model, {"0", "1"}), "\"1.weight\"");
  EXPECT_ERROR(nn::add_lora(model, {"0"}, {.rank = 0}), "rank");
  EXPECT_EQ(names_of(model.state_dict()), names);
  EXPECT_FALSE(model.is_frozen());
}

}  // namespace
}  // namespace spool::testing
