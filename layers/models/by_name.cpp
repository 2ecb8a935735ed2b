#include <fmt/ranges.h>

#include "layers/models/parts.h"
#include "src/base/error.h"

namespace spool::models {
namespace {

using Factory = std::function<Sequential(const ModelOptions&)>;

/// A model's steps refer only to its children, so it can go on as a plain Sequential.
Sequential plain(Sequential&& model) { return std::move(model); }

Factory of_resnet(ResNet (*make)(const ResNetOptions&)) {
  return [make](const ModelOptions& options) { return plain(make({options.num_classes, options.in_channels})); };
}

std::vector<std::pair<std::string, Factory>> factories() {
  std::vector<std::pair<std::string, Factory>> all{
      {"resnet-18", of_resnet(resnet18)},
      {"resnet-34", of_resnet(resnet34)},
      {"resnet-50", of_resnet(resnet50)},
      {"resnet-101", of_resnet(resnet101)},
      {"resnet-152", of_resnet(resnet152)},
      {"resnet-20", of_resnet(resnet20)},
      {"resnet-32", of_resnet(resnet32)},
      {"resnet-56", of_resnet(resnet56)},
      {"mobilenet-v1", mobilenet_v1},
      {"mobilenet-v2", mobilenet_v2},
      {"squeezenet-1.0", squeezenet1_0},
      {"squeezenet-1.1", squeezenet1_1},
      {"inception-v3", [](const ModelOptions& options) { return plain(inception_v3(options)); }},
      {"xception", xception},
      {"overfeat", overfeat},
      {"yolo-v1", yolo_v1},
  };
  for (const int depth : {11, 13, 16, 19}) {
    all.emplace_back(fmt::format("vgg-{}", depth), std::bind_front(vgg, depth));
    all.emplace_back(fmt::format("vgg-{}-bn", depth), std::bind_front(vgg_bn, depth));
  }
  for (const int depth : {121, 161, 169, 201})
    all.emplace_back(fmt::format("densenet-{}", depth), std::bind_front(densenet, depth));
  return all;
}

}  // namespace

std::vector<std::string> names() {
  std::vector<std::string> all;
  for (const auto& [name, factory] : factories()) all.push_back(name);
  return all;
}

Sequential create(std::string_view name, const ModelOptions& options) {
  for (const auto& [each, factory] : factories()) {
    if (each == name) return factory(options);
  }
  fail("models::create", "there is no model \"{}\"; the names are {}", name, fmt::join(names(), ", "));
}

}  // namespace spool::models
