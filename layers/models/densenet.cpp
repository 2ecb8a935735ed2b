#include <array>
#include <map>

#include "layers/models/parts.h"
#include "src/base/error.h"

namespace spool::models {
namespace {

/// Layers whose result is appended to their input's channels.
struct DenseLayer : Sequential {
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): `append` calls a layer by its own type.
  Tensor operator()(const Tensor& x) { return cat({x, Sequential::operator()(x)}, 1); }
};

void add_activated_conv(Sequential& layers, const std::string& suffix, int64_t inputs, int64_t outputs,
                        int64_t kernel) {
  layers.append("norm" + suffix, nn::BatchNorm2d(inputs));
  layers.append(relu);
  nn::Conv2d& conv =
      layers.append("conv" + suffix, nn::Conv2d(inputs, outputs, kernel, {.padding = kernel / 2, .bias = false}));
  nn::init::kaiming_normal_(conv.weight);
}

}  // namespace

Sequential densenet(int depth, const ModelOptions& options) {
  const std::map<int, std::array<int, 4>> block_sizes{
      {121, {6, 12, 24, 16}}, {161, {6, 12, 36, 24}}, {169, {6, 12, 32, 32}}, {201, {6, 12, 48, 32}}};
  if (!block_sizes.contains(depth)) fail("densenet", "the depth must be 121, 161, 169 or 201, not {}", depth);
  const int64_t growth = depth == 161 ? 48 : 32;
  int64_t channels = 2 * growth;

  Sequential model;
  Sequential& features = model.append("features", Sequential());
  nn::init::kaiming_normal_(features.append("conv0", bare_conv(options.in_channels, channels, 7, 2)).weight);
  features.append("norm0", nn::BatchNorm2d(channels));
  features.append(relu);
  features.append("pool0", nn::MaxPool2d(3, {.stride = 2, .padding = 1}));
  for (int number = 1; const int size : block_sizes.at(depth)) {
    Sequential& block = features.append(fmt::format("denseblock{}", number), Sequential());
    for (int index = 1; index <= size; ++index, channels += growth) {
      DenseLayer& layer = block.append(fmt::format("denselayer{}", index), DenseLayer());
      add_activated_conv(layer, "1", channels, 4 * growth, 1);
      add_activated_conv(layer, "2", 4 * growth, growth, 3);
    }
    if (number == 4) break;
    Sequential& transition = features.append(fmt::format("transition{}", number++), Sequential());
    add_activated_conv(transition, "", channels, channels / 2, 1);
    transition.append("pool", nn::AvgPool2d(2));
    channels /= 2;
  }
  features.append("norm5", nn::BatchNorm2d(channels));
  model.append(relu);
  model.append(global_mean);
  model.append("classifier", nn::Linear(channels, options.num_classes)).bias.fill_(0);
  return model;
}

}  // namespace spool::models
