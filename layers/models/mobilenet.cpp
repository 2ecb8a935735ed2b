#include "layers/models/parts.h"

namespace spool::models {
namespace {

Sequential activated(nn::Conv2d conv) {
  const int64_t channels = conv.weight.size(0);
  return Sequential(std::move(conv), nn::BatchNorm2d(channels), nn::ReLU6());
}

Sequential depthwise(int64_t channels, int64_t stride) {
  return activated(bare_conv(channels, channels, 3, stride, channels));
}

template <class Block>
Block inverted_bottleneck(int64_t inputs, int64_t outputs, int64_t stride, int64_t expansion) {
  Block block;
  Sequential& layers = block.append("conv", Sequential());
  if (expansion > 1) layers.append(activated(bare_conv(inputs, inputs * expansion, 1)));
  layers.append(depthwise(inputs * expansion, stride));
  layers.append(bare_conv(inputs * expansion, outputs, 1));
  layers.append(nn::BatchNorm2d(outputs));
  return block;
}

Sequential with_classifier(Sequential features, int64_t channels, double dropout, const ModelOptions& options) {
  Sequential model;
  model.append("features", std::move(features));
  model.append(global_mean);
  model.append("classifier", Sequential(nn::Dropout(dropout), narrow_linear(channels, options.num_classes)));
  return model;
}

}  // namespace

Sequential mobilenet_v1(const ModelOptions& options) {
  Sequential features;
  int64_t channels = 32;
  features.append(activated(bare_conv(options.in_channels, channels, 3, 2)));
  for (const int64_t width : {64, 128, 128, 256, 256, 512, 512, 512, 512, 512, 512, 1024, 1024}) {
    Sequential& block = features.append(Sequential());
    block.append(depthwise(channels, width > channels && width > 64 ? 2 : 1));
    block.append(activated(bare_conv(std::exchange(channels, width), width, 1)));
  }
  return with_classifier(std::move(features), channels, 0.001, options);
}

Sequential mobilenet_v2(const ModelOptions& options) {
  struct Stage {
    int64_t width;
    int blocks;
    int64_t stride;
  };
  Sequential features;
  int64_t channels = 32;
  features.append(activated(bare_conv(options.in_channels, channels, 3, 2)));
  for (const auto& [width, blocks, stride] :
       {Stage{16, 1, 1}, {24, 2, 2}, {32, 3, 2}, {64, 4, 2}, {96, 3, 1}, {160, 3, 2}, {320, 1, 1}}) {
    const int64_t expansion = width == 16 ? 1 : 6;
    features.append(inverted_bottleneck<Sequential>(std::exchange(channels, width), width, stride, expansion));
    for (int block = 1; block < blocks; ++block)
      features.append(inverted_bottleneck<Residual>(width, width, 1, expansion));
  }
  features.append(activated(bare_conv(channels, 1280, 1)));
  return with_classifier(std::move(features), 1280, 0.2, options);
}

}  // namespace spool::models
