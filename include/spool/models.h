#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "spool/nn/convolution.h"
#include "spool/nn/layers.h"
#include "spool/nn/normalization.h"
#include "spool/nn/sequential.h"

// Images [batch, in_channels, height, width] give logits [batch, num_classes]. A model that torchvision has keeps its
// structure and parameter names. The weights are random; `load` sets trained ones.

#pragma GCC visibility push(default)
namespace spool::models {

struct ModelOptions {
  std::int64_t num_classes = 1000;
  std::int64_t in_channels = 3;
};

/// The model of a name such as "resnet-50". Throws, with the list of names, if there is none.
nn::Sequential create(std::string_view name, const ModelOptions& options = {});
std::vector<std::string> names();

struct ResNetOptions {
  std::int64_t num_classes = 1000;
  std::int64_t in_channels = 3;
  /// For images of about 32 pixels: a 3x3 first convolution at full resolution, and no pooling after it. ResNet-20,
  /// 32 and 56 always have this.
  bool small_images = false;
};

class ResNet : public nn::Sequential {
 public:
  struct Architecture {
    std::vector<int> depths;  ///< The number of blocks in each stage.
    std::int64_t width = 64;  ///< Of the first stage; each further stage doubles it.
    bool bottleneck = false;
  };

  ResNet(const Architecture& architecture, const ResNetOptions& options);

  nn::Conv2d& conv1;
  nn::BatchNorm2d& bn1;
  std::vector<nn::Sequential*> stages;  ///< Named "layer1", "layer2", and so on.
  nn::Linear& fc;

 private:
  std::vector<nn::Sequential*> add_stages(const Architecture& architecture, bool pools);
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

/// The depth is 11, 13, 16 or 19.
nn::Sequential vgg(int depth, const ModelOptions& options = {});
nn::Sequential vgg_bn(int depth, const ModelOptions& options = {});

/// The depth is 121, 161, 169 or 201.
nn::Sequential densenet(int depth, const ModelOptions& options = {});

nn::Sequential mobilenet_v1(const ModelOptions& options = {});
nn::Sequential mobilenet_v2(const ModelOptions& options = {});
nn::Sequential squeezenet1_0(const ModelOptions& options = {});
nn::Sequential squeezenet1_1(const ModelOptions& options = {});

/// Made for images of 299 pixels.
nn::Sequential xception(const ModelOptions& options = {});

/// Made for images of 299 pixels.
class InceptionV3 : public nn::Sequential {
 public:
  struct Logits {
    Tensor logits;
    Tensor aux_logits;
  };

  explicit InceptionV3(const ModelOptions& options = {});

  /// With the logits of the auxiliary classifier, which an ordinary call leaves out.
  Logits with_aux_logits(const Tensor& images);

 private:
  std::size_t steps_before_aux_ = 0;
  nn::Sequential* aux_ = nullptr;
};

inline InceptionV3 inception_v3(const ModelOptions& options = {}) { return InceptionV3(options); }

/// The fast model of Sermanet et al., for images of 231 pixels. Larger ones give the mean of their windows' logits.
nn::Sequential overfeat(const ModelOptions& options = {});

/// Images of 448 pixels give [batch, 7, 7, 10 + num_classes]: for each cell, two boxes of five numbers, then the
/// classes.
nn::Sequential yolo_v1(const ModelOptions& options = {.num_classes = 20});

}  // namespace spool::models
#pragma GCC visibility pop
