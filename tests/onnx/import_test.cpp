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
