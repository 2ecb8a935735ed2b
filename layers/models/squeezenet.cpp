#include "layers/models/parts.h"

namespace spool::models {
namespace {

nn::Conv2d conv(int64_t inputs, int64_t outputs, int64_t kernel, const nn::ConvOptions& options = {}) {
  nn::Conv2d layer(inputs, outputs, kernel, options);
  nn::init::kaiming_uniform_(layer.weight);
  layer.bias.fill_(0);
  return layer;
}

struct Fire : nn::Module {
  Fire(int64_t inputs, int64_t squeezed)
      : squeeze(child("squeeze", conv(inputs, squeezed, 1))),
        expand1x1(child("expand1x1", conv(squeezed, 4 * squeezed, 1))),
        expand3x3(child("expand3x3", conv(squeezed, 4 * squeezed, 3, {.padding = 1}))) {
    constructed_from<Fire>(inputs, squeezed);
  }

  Tensor operator()(const Tensor& x) const {
    const Tensor squeezed = relu(squeeze(x));
    return cat({relu(expand1x1(squeezed)), relu(expand3x3(squeezed))}, 1);
  }

  nn::Conv2d& squeeze;
  nn::Conv2d& expand1x1;
  nn::Conv2d& expand3x3;
};

/// Each stage is a pooling, and then fire modules with these squeezed widths.
Sequential squeezenet(int64_t channels, int64_t kernel, const std::vector<std::vector<int64_t>>& stages,
                      const ModelOptions& options) {
  Sequential model;
  Sequential& features =
      model.append("features", Sequential(conv(options.in_channels, channels, kernel, {.stride = 2}), nn::ReLU()));
  for (const std::vector<int64_t>& stage : stages) {
    features.append(nn::MaxPool2d(3, {.stride = 2, .ceil_mode = true}));
    for (const int64_t squeezed : stage) features.append(Fire(std::exchange(channels, 8 * squeezed), squeezed));
  }
  nn::Conv2d scores = conv(channels, options.num_classes, 1);
  nn::init::normal_(scores.weight, 0, 0.01);
  model.append("classifier", Sequential(nn::Dropout(), std::move(scores), nn::ReLU(), global_mean));
  return model;
}

}  // namespace

Sequential squeezenet1_0(const ModelOptions& options) {
  return squeezenet(96, 7, {{16, 16, 32}, {32, 48, 48, 64}, {64}}, options);
}
Sequential squeezenet1_1(const ModelOptions& options) {
  return squeezenet(64, 3, {{16, 16}, {32, 32}, {48, 48, 64, 64}}, options);
}

}  // namespace spool::models
