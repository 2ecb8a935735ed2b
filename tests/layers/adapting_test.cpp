#include "tests/support/exports.h"

// Finding, hooking, replacing and copying the parts of a model.

namespace spool::testing {
namespace {

DEVICE_SUITE(Adapting);

struct Block : nn::Module {
  explicit Block(int64_t width, double gain = 1) : fc(child("fc", nn::Linear(width, width))), gain(gain) {}
  Tensor operator()(const Tensor& x) const { return x + gain * tanh(fc(x)); }

  nn::Linear& fc;
  double gain;
};

struct Net : nn::Module {
  nn::Linear& first = child("first", nn::Linear(3, 4));
  nn::ModuleList<Block>& blocks = child("blocks", nn::ModuleList(2, [] { return Block(4, 2); }));
  nn::BatchNorm1d& norm = child("norm", nn::BatchNorm1d(4));
  nn::Linear& head = child("head", nn::Linear(4, 2));

  Tensor operator()(const Tensor& input) {
    Tensor x = first(input);
    for (const Block& block : blocks) x = block(x);
    return head(norm(x));
  }
};

std::string names_of(const std::vector<nn::NamedModule>& modules) {
  std::string names;
  for (const auto& [name, module] : modules) names += name + "|";
  return names;
}

TEST(Parts, AreListedAndIndexed) {
  Net net;
  EXPECT_EQ(names_of(net.named_modules()), "|first|blocks|blocks.0|blocks.0.fc|blocks.1|blocks.1.fc|norm|head|");
  EXPECT_EQ(names_of(net.named_children()), "first|blocks|norm|head|");
  EXPECT_EQ(&net.blocks[-1].fc, &net.get_submodule<nn::Linear>("blocks.1.fc"));
  EXPECT_ERROR(net.blocks[2], "index 2", "2 modules");
  EXPECT_ERROR(net.get_submodule<nn::Linear>("norm"), "\"norm\"", "another type");
  EXPECT_ERROR(net.get_submodule("blocks.7.fc"), "\"blocks.7.fc\"");

  const Tensor x = randn({2, 3});
  nn::Sequential steps(nn::Linear(3, 4), relu, Block(4));
  EXPECT_TRUE(near(steps[-1].call(relu(steps.at<nn::Linear>(0)(x))), steps(x), 0));
  EXPECT_ERROR(steps[1], "plain function");
  EXPECT_ERROR(steps[3], "index 3");

  nn::ModuleList<> mixed;
  mixed.append(nn::Flatten());
  mixed.append(nn::LSTM(3, 3));
  EXPECT_TRUE(near(mixed[0].call(x), x, 0));
  EXPECT_ERROR(mixed[1].call(x), "\"1\"", "own type");
}

TEST_P(Adapting, HooksReadAndChangeWhileTheyLive) {
  Net net;
  net.to(device());
  net.eval();
  const Tensor x = randn({5, 3}, on_device());
  const Tensor usual = net(x);
  auto compiled = compile(std::ref(net));
  {
    Tensor features;
    const nn::Hook read = net.norm.register_forward_hook([&](const Tensor& output) { features = output; });
    for (int call = 0; call < 3; ++call) {
      const Tensor logits = compiled(x + call);
      EXPECT_TRUE(near(net.head(features), logits));
    }
    const Tensor score = sum(net(x)[0]);
    EXPECT_TRUE(near(gradients({score}, {features})[0][0], sum(net.head.weight, 0)));

    nn::Module& head = net.get_submodule("head");
    nn::Hook silence = head.register_forward_pre_hook([](const Tensor& input) { return input * 0; });
    const nn::Hook shift =
        head.register_forward_hook([](const Tensor& input, const Tensor& output) { return output + max(input) + 1; });
    const nn::Hook twice = head.register_forward_hook([](const Tensor& output) { return 2 * output; });
    EXPECT_TRUE(near(compiled(x)[0], 2 * (net.head.bias + 1)));
    silence.remove();
    EXPECT_TRUE(near(net(x), 2 * (usual + max(features) + 1)));
  }
  EXPECT_TRUE(near(compiled(x), usual));
}

TEST(Hooks, RunOnceOnEveryKindOfLayerOrAreRefused) {
  int calls = 0;
  const auto count = [&](const Tensor& /*output*/) { ++calls; };
  nn::Sequential model = models::create("mobilenet-v2", {.num_classes = 2});
  std::vector<nn::Hook> hooks;
  for (nn::Module* each : model.modules()) hooks.push_back(each->register_forward_hook(count));
  // This block adds its input to what its base class gives.
  Tensor branch;
  hooks.push_back(model.get_submodule("features.3.conv").register_forward_hook([&](const Tensor& y) { branch = y; }));
  hooks.push_back(model.get_submodule("features.3").register_forward_hook([&](const Tensor& x, const Tensor& y) {
    EXPECT_TRUE(near(y, x + branch));
  }));
  model(randn({2, 3, 8, 8}));
  EXPECT_EQ(calls, std::ssize(model.modules()));

  nn::TransformerDecoderLayer decoder(4, 2, {.dim_feedforward = 3});
  calls = 0;
  for (nn::Module* each : decoder.modules()) hooks.push_back(each->register_forward_hook(count));
  decoder(randn({2, 1, 4}), randn({3, 1, 4}));
  EXPECT_EQ(calls, std::ssize(decoder.modules()));

  nn::LSTM lstm(2, 3);
  hooks.push_back(lstm.register_forward_hook([](const Tensor& output) { return output * 0; }));
  EXPECT_TRUE(holds(lstm(ones({1, 1, 2})).output, {0, 0, 0}, 0));
  EXPECT_ERROR(Net().blocks[0].register_forward_hook(count), "\"blocks.0\"", "Hookable");
}

TEST(Errors, NameTheInnermostLayerAndKeepTheirType) {
  Net net;
  EXPECT_ERROR(net(zeros({2, 5})), "linear", "[2, 5]", "(in the layer \"first\")");
  nn::Sequential outer;
  outer.append("body", std::move(net));
  outer.set_submodule("body.blocks.1.fc", nn::Linear(7, 4));
  EXPECT_ERROR(outer(zeros({2, 3})), "[4, 7], which is [out, in] (in the layer \"body.blocks.1.fc\")");
  nn::Sequential failing;
  failing.append("greedy", [](const Tensor& /*x*/) -> Tensor { throw OutOfMemory("no room"); });
  EXPECT_THROW(failing(zeros({1})), OutOfMemory);
  EXPECT_ERROR(failing(zeros({1})), "no room (in the layer \"greedy\")");
}

TEST(Replacing, AZooModelGetsANewHead) {
  models::ResNet model = models::resnet20({.num_classes = 10});
  model.eval();
  const Tensor x = randn({2, 3, 8, 8});
  model.freeze();
  const nn::Linear& head = model.set_submodule("fc", nn::Linear(64, 3));
  EXPECT_EQ(&head, &model.fc);
  EXPECT_EQ(backward(sum(model(x))).collect().size(), 2U);
  const Tensor logits = model(x);
  EXPECT_EQ(logits.shape(), Shape({2, 3}));

  model.set_submodule("fc", nn::Sequential(nn::Dropout(), std::move(model.fc)));
  EXPECT_TRUE(near(model(x), logits, 0));
  EXPECT_EQ(model.named_parameters().back().name, "fc.1.bias");
  model.set_submodule("fc", nn::Identity());
  EXPECT_EQ(model(x).shape(), Shape({2, 64}));
}

TEST(Replacing, ALayerOfAnotherTypeIsReachedThroughTheOldReference) {
  Net net;
  const nn::LayerNorm& norm = net.set_submodule("norm", nn::LayerNorm(4));
  net.set_submodule("head", nn::Identity());
  EXPECT_TRUE(holds(var(net(randn({1, 3})), 1, {.correction = 0}), {1}, 1e-3));
  EXPECT_TRUE(net.named_buffers().empty());
  EXPECT_FALSE(net.norm.weight.defined());
  net.norm.freeze();
  EXPECT_FALSE(norm.weight.requires_grad());
  EXPECT_ERROR(net.set_submodule("blocks.0", nn::Identity()), "own type");
  EXPECT_ERROR(net.set_submodule("first", nn::LSTM(3, 4)), "own type");
  EXPECT_EQ(net.set_submodule("blocks.0", Block(4, 5)).gain, net.blocks[0].gain);
}

TEST_P(Adapting, ACopyHasAllOfTheOriginalAndSharesNothing) {
  Net net;
  net.set_submodule("head", nn::Sequential(nn::LeakyReLU(0.3), nn::Linear(4, 5), nn::Softmax(1)));
  net.blocks[1].fc.weight = net.blocks[0].fc.weight;
  nn::add_lora(net, {"first"});
  net.blocks.unfreeze();
  nn::weight_norm(net.get_submodule("head.1"));
  net.to(DType::f64);
  net.to(device());
  net.norm.eval();
  for (const Tensor& each : net.parameters()) nn::init::normal_(each);

  const RandomState before = get_rng_state();
  Net copy = nn::deep_copy(net);
  EXPECT_EQ(get_rng_state().offset, before.offset);
  const Tensor x = randn({3, 3}, on_device(DType::f64));
  const Tensor expected = net(x);
  const std::size_t trained = backward(sum(expected)).collect().size();
  for (const auto& [name, tensor] : net.state_dict()) tensor.fill_(7);
  EXPECT_TRUE(near(copy(x), expected, 0));
  EXPECT_EQ(backward(sum(copy(x))).collect().size(), trained);
  EXPECT_TRUE(copy.blocks[1].fc.weight.is(copy.blocks[0].fc.weight));
  EXPECT_EQ(names_of(copy.named_modules()), names_of(net.named_modules()));
  EXPECT_TRUE(near(nn::deep_copy(copy)(x), expected, 0));
}

TEST(Copying, NeedsToKnowTheConstructorsArguments) {
  const Block block(3, 2);
  const Tensor x = randn({2, 3});
  EXPECT_ERROR(nn::deep_copy(block), "constructed_from");
  EXPECT_TRUE(near(nn::deep_copy(block, [] { return Block(3, 2); })(x), block(x), 0));
  EXPECT_ERROR(nn::deep_copy(block, [] { return Block(4); }), "\"weight\" of \"fc\"", "[3, 3]", "[4, 4]");

  struct Scaled : nn::Module {
    explicit Scaled(double gain = 1) : gain(gain) {}
    Tensor operator()(const Tensor& input) const { return gain * input; }
    double gain;
  };
  EXPECT_ERROR(nn::deep_copy(nn::Sequential(Scaled(3))), "\"0\"", "constructed_from");
}

TEST(Copying, CoversTheZooAndImportedModels) {
  const Tensor x = randn({1, 3, 75, 75});
  const NoGrad inference;
  for (const std::string name :
       {"resnet-20", "squeezenet-1.1", "mobilenet-v2", "densenet-121", "xception", "inception-v3"}) {
    nn::Sequential model = models::create(name, {.num_classes = 3});
    model.eval();
    EXPECT_TRUE(near(nn::deep_copy(model)(x), model(x), 0)) << name;
  }
  models::ResNet small = models::resnet20();
  const auto path = scratch_folder() / "model.onnx";
  onnx::save(path, small, x);
  const onnx::Model imported = onnx::load(path);
  const onnx::Model copy = nn::deep_copy(imported);
  imported.parameters()[0].fill_(0);
  small.eval();
  EXPECT_TRUE(near(copy(x)[0], nn::deep_copy(small)(x), 1e-5));
}

}  // namespace
}  // namespace spool::testing
