#include "tests/support/exports.h"
#include "tests/support/testing.h"

namespace spool::testing {
namespace {

DEVICE_SUITE(Import);

const onnx::SaveOptions kImages{.inputs = {{"image", {"batch"}}}, .outputs = {"logits"}};

std::vector<std::string> names_of(const StateDict& state) {
  std::vector<std::string> names;
  for (const NamedTensor& each : state) names.push_back(each.name);
  std::ranges::sort(names);
  return names;
}

TEST_P(Import, TrainsAsTheOriginalDoes) {
  const auto path = scratch_folder() / "net.onnx";
  auto original = models::resnet20({.num_classes = 3});
  original.to(DType::f64);
  original.to(device());
  const Tensor images = randn({4, 3, 8, 8}, on_device(DType::f64));
  onnx::save(path, original, {images}, kImages);
  onnx::Model imported = onnx::load(path);
  imported.to(device());
  EXPECT_FALSE(imported.is_training());
  EXPECT_EQ(names_of(imported.named_parameters()), names_of(original.named_parameters()));

  imported.train();
  optim::SGD ours(imported.parameters(), {.lr = 0.05});
  optim::SGD theirs(original.parameters(), {.lr = 0.05});
  const Tensor labels = integers({0, 1, 2, 0});
  auto step = compile([&] { ours.step(backward(cross_entropy(imported({images})[0], labels))); });
  for (int call = 0; call < 3; ++call) {
    step();
    theirs.step(backward(cross_entropy(original(images), labels)));
  }
  EXPECT_EQ(step.stats().planned_runs + step.stats().unplanned_runs, 3);
  EXPECT_TRUE(near(imported({images})[0], original(images), 1e-6));
  EXPECT_TRUE(near(imported.get_submodule("bn1").named_buffers()[0].tensor, original.bn1.running_mean, 1e-6));

  imported.get_submodule("bn1").freeze();
  const StateDict before = snapshot(imported.get_submodule("bn1"));
  step();
  EXPECT_TRUE(near(imported.get_submodule("bn1").state_dict().back().tensor, before.back().tensor, 0));
}

TEST_P(Import, ShapeArithmeticDoesNotCutACompiledFunction) {
  const auto path = scratch_folder() / "net.onnx";
  const auto function = [](const Tensor& x) { return exp(exp(x).reshape({x.size(0) * 2, -1}) / x.size(0)); };
  onnx::save(path, function, {ones({3, 4})}, {.inputs = {{"x", {"batch"}}}});
  const onnx::Model model = onnx::load(path);
  auto compiled = compile(std::ref(model));
  const Tensor x = rand({5, 4}, on_device());
  for (int call = 0; call < 3; ++call) EXPECT_TRUE(near(compiled(x)[0], function(x)));
  EXPECT_EQ(compiled.stats().planned_runs + compiled.stats().unplanned_runs, 3);
  EXPECT_ERROR(model({ones({5, 3})}), "\"x\"", "f32 [batch, 4]", "[5, 3]");
}

TEST_P(Import, InferenceFollowsRecurrentWeightsThatChange) {
  const auto path = scratch_folder() / "net.onnx";
  nn::LSTM lstm(3, 5);
  onnx::save(path, [&](const Tensor& x) { return lstm(x).output; }, {ones({4, 2, 3})}, {.module = &lstm});
  onnx::Model model = onnx::load(path);
  model.to(device());
  optim::SGD sgd(model.parameters(), {.lr = 0.5});
  const Tensor x = randn({4, 2, 3}, on_device());
  const auto infer = [&] {
    const NoGrad inference;
    return model({x})[0];
  };
  auto train_and_infer = compile([&] {
    sgd.step(backward(sum(model({x})[0])));
    return infer();
  });
  for (int step = 0; step < 3; ++step) {
    const Tensor before = infer();
    const Tensor after = train_and_infer();
    EXPECT_FALSE(near(after, before, 1e-4));
    EXPECT_TRUE(near(after, model({x})[0], 1e-5));
    EXPECT_TRUE(near(after, infer(), 1e-5));
  }
}

// tests/onnx/guarded_softmax.onnx, of opset 17, is Where(IsNaN(s), [0], s) of s = Softmax(x), as PyTorch exports it.
TEST_P(Import, ARowThatIsAllMaskedHasAFiniteGradient) {
  const Tensor scores = parameter(tensor({0.0F, 0.0F, -INFINITY, -INFINITY}).reshape({2, 2}).to(device()));
  const Tensor weights = onnx::load(test_file("onnx/guarded_softmax.onnx"))({scores})[0];
  EXPECT_TRUE(holds(weights, {0.5, 0.5, 0, 0}));
  EXPECT_TRUE(holds(gradients({sum(weights.select(1, 0))}, {scores})[0], {0.25, -0.25, 0, 0}));
}

struct NewHead : nn::Module {
  explicit NewHead(onnx::Model features) : body(child("body", std::move(features))) {}
  Tensor operator()(const Tensor& x) { return head(body({x})[0]); }

  onnx::Model& body;
  nn::Linear& head = child("head", nn::Linear(6, 2));
};

TEST_P(Import, TakesANewHeadAndExportsAgain) {
  const auto path = scratch_folder() / "net.onnx";
  nn::Sequential original(nn::Linear(4, 6), nn::Tanh(), nn::Linear(6, 9));
  const Tensor x = randn({3, 4}, on_device());
  original.to(device());
  onnx::save(path, original, {x}, kImages);
  NewHead net(onnx::load(path, {.outputs = {"tanh_1"}}));
  net.to(device());
  EXPECT_EQ(names_of(net.named_parameters()),
            (std::vector<std::string>{"body.0.bias", "body.0.weight", "head.bias", "head.weight"}));
  optim::SGD(net.parameters(), {.lr = 0.1}).step(backward(sum(net(x))));

  const Tensor other = randn({7, 4}, on_device());
  Export whole("new_head");
  onnx::save(whole.model(), net, {x}, {.inputs = kImages.inputs, .opset = onnx::newest_opset() > 19 ? 19 : 17});
  whole.expect({other}, {net(other)});
  Export alone("inner_value");
  net.body.save(alone.model());
  alone.expect({other}, net.body({other}));
  EXPECT_ERROR(onnx::load(path, {.outputs = {"absent"}}), "absent", "missing");
}

// tests/onnx/weights.onnx, which make_weights_file.py writes, has a mask, a scalar parameter, a matrix whose name was
// made up, and a weight in a Constant node in each branch of an If.
onnx::Model model_with_all_kinds(Device device, const onnx::LoadOptions& options = {}) {
  onnx::Model model = onnx::load(test_file("onnx/weights.onnx"), options);
  model.to(device);
  return model;
}

TEST_P(Import, TrainsWeightsWhereverTheyAreAndNoMask) {
  onnx::Model model = model_with_all_kinds(device());
  EXPECT_EQ(names_of(model.named_parameters()),
            (std::vector<std::string>{"gain_1", "gain_2", "head.weight", "layer.0.fc.bias", "layer.0.fc.onnx::MatMul_7",
                                      "logit_scale"}));
  const StateDict before = snapshot(model);
  const Tensor x = rand({3, 3}, on_device());
  const auto loss = [&] { return sum(square(model(x)[0])) + sum(square(model(-x)[0])); };
  const auto first = loss().item<double>();
  optim::SGD sgd(model.parameters(), {.lr = 0.01, .weight_decay = 0.01});
  for (int step = 0; step < 5; ++step) sgd.step(backward(loss()));
  EXPECT_LT(loss().item<double>(), first);
  for (auto old = before.begin(); const auto& [name, tensor] : model.state_dict())
    EXPECT_EQ(static_cast<bool>(near(tensor, old++->tensor, 0)), name == "layer.0.mask") << name;

  Export saved("weights_of_all_kinds");
  model.save(saved.model());
  saved.expect({-x}, model(-x));
  Export exported("weights_of_all_kinds_exported");
  onnx::save(exported.model(), model, {x});
  exported.expect({-x}, model(-x));

  model.get_submodule("layer.0").freeze();
  for (const auto& [name, tensor] : model.named_parameters())
    EXPECT_EQ(tensor.requires_grad(), !name.starts_with("layer.0."));
}

TEST_P(Import, SavesTheChoiceOfWhatTrains) {
  const onnx::Model model =
      model_with_all_kinds(device(), {.trained = {"onnx::MatMul_7"}, .not_trained = {"layer", "logit_scale"}});
  EXPECT_EQ(names_of(model.named_buffers()),
            (std::vector<std::string>{"layer.0.fc.bias", "layer.0.mask", "logit_scale"}));
  const auto path = scratch_folder() / "net.onnx";
  model.save(path);
  const onnx::Model again = onnx::load(path);
  EXPECT_EQ(names_of(again.named_parameters()), names_of(model.named_parameters()));
  EXPECT_EQ(names_of(again.named_buffers()), names_of(model.named_buffers()));
}

TEST_P(Import, TrainsAScalarOfItsOwnExportAndNoNumber) {
  struct Scaled : nn::Module {
    Tensor operator()(const Tensor& x) const { return x * gate * 0.7315; }
    Tensor& gate = param("gate", ones({}));
  };
  const auto path = scratch_folder() / "net.onnx";
  onnx::save(path, Scaled(), {ones({2})});
  EXPECT_EQ(names_of(onnx::load(path).state_dict()), std::vector<std::string>{"gate"});
  EXPECT_EQ(onnx::load(path).parameters().size(), 1);
}

// tests/onnx/loop.onnx, of opset 11, multiplies x by the weight "scale" [2] until a sum reaches 100, and counts the
// steps.
TEST_P(Import, LoopsTrainAndExportAgain) {
  onnx::Model model = onnx::load(test_file("onnx/loop.onnx"));
  model.to(device());
  const Tensors results = model({reals({1, 1})});
  EXPECT_TRUE(holds(results[0], {32, 243}));
  EXPECT_TRUE(holds(gradients({sum(results[0])}, model.parameters())[0], {80, 405}));

  model.parameters()[0].fill_(10);
  Export exported("loop");
  onnx::save(exported.model(), model, {reals({1, 1})});
  exported.expect({reals({0.01, 0.02})}, {reals({100, 200}), integers({0, 1, 2, 3})});
}

}  // namespace
}  // namespace spool::testing
