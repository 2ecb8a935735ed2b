#include "layers/models/parts.h"

namespace spool::models {
namespace {

void add_separable(Sequential& layers, int64_t inputs, int64_t outputs) {
  layers.append(nn::SeparableConv2d(inputs, outputs, 3, {.padding = 1, .bias = false}));
  layers.append(nn::BatchNorm2d(outputs));
}

/// Two separable convolutions and a pooling, beside a strided shortcut.
struct Reduction : nn::Module {
  Reduction(int64_t inputs, int64_t middle, int64_t outputs, bool starts_with_relu)
      : shortcut(child("shortcut", Sequential(bare_conv(inputs, outputs, 1, 2), nn::BatchNorm2d(outputs)))),
        layers(child("layers", Sequential())) {
    constructed_from<Reduction>(inputs, middle, outputs, starts_with_relu);
    if (starts_with_relu) layers.append(relu);
    add_separable(layers, inputs, middle);
    layers.append(relu);
    add_separable(layers, middle, outputs);
    layers.append(nn::MaxPool2d(3, {.stride = 2, .padding = 1}));
  }

  Tensor operator()(const Tensor& x) { return layers(x) + shortcut(x); }

  Sequential& shortcut;
  Sequential& layers;
};

}  // namespace

Sequential xception(const ModelOptions& options) {
  Sequential model;
  model.append("stem",
               Sequential(he_conv(options.in_channels, 32, 3, {.stride = 2, .bias = false}), nn::BatchNorm2d(32),
                          nn::ReLU(), he_conv(32, 64, 3, {.bias = false}), nn::BatchNorm2d(64), nn::ReLU()));
  model.append("entry", Sequential(Reduction(64, 128, 128, false), Reduction(128, 256, 256, true),
                                   Reduction(256, 728, 728, true)));
  Sequential& middle = model.append("middle", Sequential());
  for (int block = 0; block < 8; ++block) {
    Residual& layers = middle.append(Residual());
    for (int layer = 0; layer < 3; ++layer) {
      layers.append(relu);
      add_separable(layers, 728, 728);
    }
  }
  Sequential& exit = model.append("exit", Sequential(Reduction(728, 728, 1024, true)));
  add_separable(exit, 1024, 1536);
  exit.append(relu);
  add_separable(exit, 1536, 2048);
  exit.append(relu);
  model.append(global_mean);
  model.append("fc", nn::Linear(2048, options.num_classes));
  return model;
}

}  // namespace spool::models
