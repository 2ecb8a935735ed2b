#include "layers/models/parts.h"
#include "src/base/error.h"

// The plain stacks of convolutions: VGG, OverFeat and YOLO.

namespace spool::models {
namespace {

Sequential make_vgg(int depth, bool normalizes, const ModelOptions& options) {
  if (depth != 11 && depth != 13 && depth != 16 && depth != 19)
    fail("vgg", "the depth must be 11, 13, 16 or 19, not {}", depth);
  const int early = depth == 11 ? 1 : 2;
  const int late = (depth - 3 - 2 * early) / 3;
  Sequential model;
  Sequential& features = model.append("features", Sequential());
  int64_t channels = options.in_channels;
  for (const int64_t width : {64, 128, 256, 512, 512}) {
    for (int layer = 0; layer < (width <= 128 ? early : late); ++layer) {
      features.append(he_conv(std::exchange(channels, width), width, 3, {.padding = 1}));
      if (normalizes) features.append(nn::BatchNorm2d(width));
      features.append(nn::ReLU());
    }
    features.append(nn::MaxPool2d(2));
  }
  model.append("avgpool", nn::AdaptiveAvgPool2d(7));
  model.append("flatten", nn::Flatten());
  model.append("classifier",
               Sequential(narrow_linear(512 * 7 * 7, 4096), nn::ReLU(), nn::Dropout(), narrow_linear(4096, 4096),
                          nn::ReLU(), nn::Dropout(), narrow_linear(4096, options.num_classes)));
  return model;
}

}  // namespace

Sequential vgg(int depth, const ModelOptions& options) { return make_vgg(depth, false, options); }
Sequential vgg_bn(int depth, const ModelOptions& options) { return make_vgg(depth, true, options); }

Sequential overfeat(const ModelOptions& options) {
  const auto conv3x3 = [](int64_t inputs, int64_t outputs) { return he_conv(inputs, outputs, 3, {.padding = 1}); };
  Sequential model;
  model.append("features",
               Sequential(he_conv(options.in_channels, 96, 11, {.stride = 4}), nn::ReLU(), nn::MaxPool2d(2),
                          he_conv(96, 256, 5, {}), nn::ReLU(), nn::MaxPool2d(2), conv3x3(256, 512), nn::ReLU(),
                          conv3x3(512, 1024), nn::ReLU(), conv3x3(1024, 1024), nn::ReLU(), nn::MaxPool2d(2)));
  model.append("classifier", Sequential(nn::Conv2d(1024, 3072, 6), nn::ReLU(), nn::Dropout(), nn::Conv2d(3072, 4096, 1),
                                        nn::ReLU(), nn::Dropout(), nn::Conv2d(4096, options.num_classes, 1)));
  model.append(global_mean);
  return model;
}

Sequential yolo_v1(const ModelOptions& options) {
  constexpr int64_t kCells = 7;
  constexpr double kSlope = 0.1;
  Sequential model;
  Sequential& features = model.append("features", Sequential());
  int64_t channels = options.in_channels;
  const auto conv = [&](int64_t width, int64_t kernel, int64_t stride = 1) {
    features.append(he_conv(std::exchange(channels, width), width, kernel, {.stride = stride, .padding = kernel / 2}));
    features.append(nn::LeakyReLU(kSlope));
  };
  const auto pairs = [&](int count, int64_t width) {
    for (int pair = 0; pair < count; ++pair) {
      conv(width / 2, 1);
      conv(width, 3);
    }
  };
  const auto pool = [&] { features.append(nn::MaxPool2d(2)); };
  conv(64, 7, 2);
  pool();
  conv(192, 3);
  pool();
  pairs(1, 256);
  pairs(1, 512);
  pool();
  pairs(4, 512);
  pairs(1, 1024);
  pool();
  pairs(2, 1024);
  for (const int64_t stride : {1, 2, 1, 1}) conv(1024, 3, stride);

  const int64_t per_cell = 10 + options.num_classes;
  model.append("head", Sequential(nn::Flatten(), nn::Linear(1024 * kCells * kCells, 4096), nn::LeakyReLU(kSlope),
                                  nn::Dropout(), nn::Linear(4096, kCells * kCells * per_cell)));
  model.append([per_cell](const Tensor& x) { return x.reshape({-1, kCells, kCells, per_cell}); });
  return model;
}

}  // namespace spool::models
