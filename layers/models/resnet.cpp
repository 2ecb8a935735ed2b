#include <cmath>
#include <string>

#include "layers/models/parts.h"
#include "src/base/error.h"

namespace spool::models {
namespace {

constexpr int64_t kExpansion = 4;

int64_t stage_outputs(const ResNet::Architecture& architecture, int64_t stage) {
  if (architecture.depths.empty()) fail("ResNet", "needs at least one stage");
  return (architecture.width << stage) * (architecture.bottleneck ? kExpansion : 1);
}

class Block : public nn::Hookable {
 public:
  Block(int64_t inputs, int64_t outputs, int64_t stride, bool bottleneck) {
    constructed_from<Block>(inputs, outputs, stride, bottleneck);
    if (bottleneck) {
      const int64_t width = outputs / kExpansion;
      add_layer(bare_conv(inputs, width, 1));
      add_layer(bare_conv(width, width, 3, stride));
      add_layer(bare_conv(width, outputs, 1));
    } else {
      add_layer(bare_conv(inputs, outputs, 3, stride));
      add_layer(bare_conv(outputs, outputs, 3));
    }
    shortcut_ = &child("downsample", nn::Sequential());
    if (stride != 1 || inputs != outputs) {
      shortcut_->append(bare_conv(inputs, outputs, 1, stride));
      shortcut_->append(nn::BatchNorm2d(outputs));
    }
  }

  Tensor operator()(const Tensor& x) {
    return with_hooks(x, [this](const Tensor& input) {
      Tensor branch;
      for (const auto& [conv, norm] : layers_) branch = (*norm)((*conv)(branch.defined() ? relu(branch) : input));
      return relu(branch + (*shortcut_)(input));
    });
  }

 private:
  struct Layer {
    nn::Conv2d* conv;
    nn::BatchNorm2d* norm;
  };

  void add_layer(nn::Conv2d conv) {
    const std::string number = std::to_string(layers_.size() + 1);
    const int64_t outputs = conv.weight.size(0);
    layers_.push_back({&child("conv" + number, std::move(conv)), &child("bn" + number, nn::BatchNorm2d(outputs))});
  }

  std::vector<Layer> layers_;
  nn::Sequential* shortcut_ = nullptr;
};

ResNet for_small_images(int depth, ResNetOptions options) {
  options.small_images = true;
  return {{.depths = {depth, depth, depth}, .width = 16}, options};
}

}  // namespace

ResNet::ResNet(const Architecture& architecture, const ResNetOptions& options)
    : conv1(append("conv1", options.small_images ? bare_conv(options.in_channels, architecture.width, 3)
                                                 : bare_conv(options.in_channels, architecture.width, 7, 2))),
      bn1(append("bn1", nn::BatchNorm2d(architecture.width))),
      stages(add_stages(architecture, !options.small_images)),
      fc(append("fc", nn::Linear(stage_outputs(architecture, std::ssize(stages) - 1), options.num_classes))) {
  constructed_from<ResNet>(architecture, options);
}

std::vector<nn::Sequential*> ResNet::add_stages(const Architecture& architecture, bool pools) {
  append(relu);
  if (pools) append("maxpool", nn::MaxPool2d(3, {.stride = 2, .padding = 1}));
  std::vector<nn::Sequential*> added;
  int64_t channels = architecture.width;
  for (int64_t stage = 0; stage < std::ssize(architecture.depths); ++stage) {
    added.push_back(&append(fmt::format("layer{}", stage + 1), nn::Sequential()));
    for (int block = 0; block < architecture.depths[stage]; ++block) {
      const int64_t outputs = stage_outputs(architecture, stage);
      added.back()->append(Block(channels, outputs, stage > 0 && block == 0 ? 2 : 1, architecture.bottleneck));
      channels = outputs;
    }
  }
  append(global_mean);
  return added;
}

ResNet resnet18(const ResNetOptions& options) { return {{.depths = {2, 2, 2, 2}}, options}; }
ResNet resnet34(const ResNetOptions& options) { return {{.depths = {3, 4, 6, 3}}, options}; }
ResNet resnet50(const ResNetOptions& options) { return {{.depths = {3, 4, 6, 3}, .bottleneck = true}, options}; }
ResNet resnet101(const ResNetOptions& options) { return {{.depths = {3, 4, 23, 3}, .bottleneck = true}, options}; }
ResNet resnet152(const ResNetOptions& options) { return {{.depths = {3, 8, 36, 3}, .bottleneck = true}, options}; }
ResNet resnet20(const ResNetOptions& options) { return for_small_images(3, options); }
ResNet resnet32(const ResNetOptions& options) { return for_small_images(5, options); }
ResNet resnet56(const ResNetOptions& options) { return for_small_images(9, options); }

}  // namespace spool::models
