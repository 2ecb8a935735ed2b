#pragma once

#include <cstdint>
#include <vector>

#include "spool/nn/layers.h"
#include "spool/nn/sequential.h"

#pragma GCC visibility push(default)
namespace spool::models {

struct ResNetOptions {
  std::int64_t num_classes = 1000;
  std::int64_t in_channels = 3;
  /// For images of about 32 pixels: a 3x3 first convolution at full resolution, and no pooling after it. ResNet-20,
  /// 32 and 56 always have this.
  bool small_images = false;
};

/// A residual network with torchvision's structure and parameter names. Images [batch, in_channels, height, width]
/// give logits [batch, num_classes].
class ResNet : public nn::Module {
 public:
  struct Architecture {
    std::vector<int> depths;  ///< The number of blocks in each stage.
    std::int64_t width = 64;  ///< Of the first stage; each further stage doubles it.
    bool bottleneck = false;
  };

  ResNet(const Architecture& architecture, const ResNetOptions& options);
  Tensor operator()(const Tensor& images);

  nn::Conv2d& conv1;
  nn::BatchNorm2d& bn1;
  std::vector<nn::Sequential*> stages;  ///< Named "layer1", "layer2", and so on.
  nn::Linear& fc;

 private:
  std::vector<nn::Sequential*> add_stages(const Architecture& architecture);

  bool pools_;
};

ResNet resnet18(const ResNetOptions& options = {});
ResNet resnet34(const ResNetOptions& options = {});
ResNet resnet50(const ResNetOptions& options = {});
ResNet resnet101(const ResNetOptions& options = {});
ResNet resnet152(const ResNetOptions& options = {});

// Three stages of 16, 32 and 64 channels, for small images.

ResNet resnet20(const ResNetOptions& options = {});
ResNet resnet32(const ResNetOptions& options = {});
ResNet resnet56(const ResNetOptions& options = {});

}  // namespace spool::models
#pragma GCC visibility pop
