#include "tests/support/testing.h"

namespace spool::testing {
namespace {

struct Published {
  std::string name;
  int64_t parameters;
  int64_t side = 64;  ///< Of the images that it is tried on.
  int64_t classes = 1000;
};

std::ostream& operator<<(std::ostream& stream, const Published& model) { return stream << model.name; }

// The small ResNets have projections as shortcuts, which add 2,752 to the 0.27, 0.46 and 0.85 million of their paper.
const std::vector<Published> kZoo{
    {"resnet-18", 11'689'512},         {"resnet-34", 21'797'672},      {"resnet-50", 25'557'032},
    {"resnet-101", 44'549'160},        {"resnet-152", 60'192'808},     {"resnet-20", 272'474, 32, 10},
    {"resnet-32", 466'906, 32, 10},    {"resnet-56", 855'770, 32, 10}, {"vgg-11", 132'863'336},
    {"vgg-13", 133'047'848},           {"vgg-16", 138'357'544},        {"vgg-19", 143'667'240},
    {"vgg-11-bn", 132'868'840},        {"vgg-13-bn", 133'053'736},     {"vgg-16-bn", 138'365'992},
    {"vgg-19-bn", 143'678'248},        {"mobilenet-v1", 4'231'976},    {"mobilenet-v2", 3'504'872},
    {"squeezenet-1.0", 1'248'424},     {"squeezenet-1.1", 1'235'496},  {"densenet-121", 7'978'856},
    {"densenet-161", 28'681'000},      {"densenet-169", 14'149'480},   {"densenet-201", 20'013'928},
    {"inception-v3", 27'161'264, 107}, {"xception", 22'855'952, 71},   {"overfeat", 145'920'872, 231},
    {"yolo-v1", 271'703'550, 448, 20},
};

using Zoo = ::testing::TestWithParam<std::tuple<Published, Device>>;

INSTANTIATE_TEST_SUITE_P(
    Every, Zoo, ::testing::Combine(::testing::ValuesIn(kZoo), ::testing::Values(Device::cpu(), Device::cuda())),
    [](const auto& each) {
      std::string name = std::get<0>(each.param).name + "_" + name_for(std::get<1>(each.param));
      std::ranges::replace_if(name, [](char letter) { return letter == '-' || letter == '.'; }, '_');
      return name;
    });

TEST_P(Zoo, HasItsPublishedSizeAndTakesATrainingStep) {
  const auto& [published, device] = GetParam();
  if (!is_available(device)) GTEST_SKIP();
  set_allow_tf32(false);
  manual_seed(0);
  nn::Sequential model = models::create(published.name, {.num_classes = published.classes});
  model.to(device);
  int64_t count = 0;
  for (const Tensor& each : model.parameters()) count += each.numel();
  EXPECT_EQ(count, published.parameters);

  const Tensor images = randn({2, 3, published.side, published.side}, {.device = device});
  const auto loss = [&] {
    const LocalRandom same_dropout({});
    return cross_entropy(model(images).flatten(1), arange(2, {.device = device}));
  };
  const Tensor before = loss();
  optim::SGD(model.parameters(), {.lr = 1e-3, .clip_norm = 0.1}).step(backward(before * 1000));
  const NoGrad inference;
  EXPECT_LT(loss().item<double>(), before.item<double>());
}

TEST(ZooNames, AreAllTested) {
  EXPECT_EQ(models::names().size(), kZoo.size());
  EXPECT_ERROR(models::create("resnet50"), "resnet50", "resnet-50");
}

TEST(ZooNames, AreTorchvisions) {
  const auto has = [](const std::string& model, const std::string& name) {
    return std::ranges::count(models::create(model).state_dict(), name, &NamedTensor::name) == 1;
  };
  EXPECT_TRUE(has("mobilenet-v2", "features.3.conv.1.0.weight"));
  EXPECT_TRUE(has("squeezenet-1.1", "features.12.expand3x3.bias"));
  EXPECT_TRUE(has("densenet-121", "features.denseblock2.denselayer12.norm2.running_var"));
  EXPECT_TRUE(has("inception-v3", "Mixed_7b.branch3x3dbl_3b.conv.weight"));
}

TEST(Inception, HasAnAuxiliaryClassifier) {
  auto model = models::inception_v3({.num_classes = 7});
  model.eval();
  const Tensor images = randn({1, 3, 299, 299});
  const auto [logits, aux_logits] = model.with_aux_logits(images);
  EXPECT_TRUE(near(logits, model(images)));
  EXPECT_EQ(aux_logits.shape(), (Shape{1, 7}));
}

}  // namespace
}  // namespace spool::testing
