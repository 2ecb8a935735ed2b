#include "layers/models/parts.h"
#include "src/base/error.h"

namespace spool::models {
namespace {

/// A convolution, with its batch norm and ReLU.
struct Unit {
  int64_t width;
  Sizes kernel = 1;
  int64_t stride = 1;
  bool pads = stride == 1;
};

Sequential make_unit(int64_t inputs, const Unit& unit) {
  const Padding padding = unit.pads ? Padding{unit.kernel[0] / 2, unit.kernel.back() / 2} : 0;
  Sequential layers;
  nn::init::normal_(layers
                        .append("conv", nn::Conv2d(inputs, unit.width, unit.kernel,
                                                   {.stride = unit.stride, .padding = padding, .bias = false}))
                        .weight,
                    0, 0.1);
  layers.append("bn", nn::BatchNorm2d(unit.width, {.eps = 1e-3}));
  layers.append(relu);
  return layers;
}

Tensor halved(const Tensor& x) { return max_pool2d(x, 3, {.stride = 2}); }

/// Branches side by side, whose channels are joined.
class Mixed : public nn::Module {
 public:
  explicit Mixed(int64_t inputs) : inputs_(inputs) { constructed_from<Mixed>(inputs); }

  Tensor operator()(const Tensor& x) {
    std::vector<Tensor> parts;
    for (const Branch& branch : branches_) {
      Tensor y = branch.pool != nullptr ? branch.pool(x) : x;
      for (const std::string& unit : branch.chain) y = get_submodule(unit).call(y);
      if (branch.fork.empty()) parts.push_back(y);
      for (const std::string& unit : branch.fork) parts.push_back(get_submodule(unit).call(y));
    }
    return cat(parts, 1);
  }

  /// With `forks`, the units are followed by a 1x3 and a 3x1 convolution side by side.
  Mixed& chain(const std::string& name, const std::vector<Unit>& units, bool forks = false) {
    Branch& branch = branches_.emplace_back();
    int64_t channels = inputs_;
    for (const Unit& unit : units) {
      const std::string numbered =
          units.size() > 1 || forks ? fmt::format("{}_{}", name, branch.chain.size() + 1) : name;
      child(numbered, make_unit(std::exchange(channels, unit.width), unit));
      branch.chain.push_back(numbered);
    }
    if (!forks) return *this;
    const std::string last = fmt::format("{}_{}", name, units.size() + 1);
    branch.fork = {last + "a", last + "b"};
    child(branch.fork[0], make_unit(channels, {channels, {1, 3}}));
    child(branch.fork[1], make_unit(channels, {channels, {3, 1}}));
    return *this;
  }

  void smoothed(int64_t width) {
    chain("branch_pool", {{width}});
    branches_.back().pool = [](const Tensor& x) { return avg_pool2d(x, 3, {.stride = 1, .padding = 1}); };
  }

  void pooled() { branches_.push_back({halved}); }

 private:
  struct Branch {
    Tensor (*pool)(const Tensor&) = nullptr;
    std::vector<std::string> chain = {};  ///< The names of children.
    std::vector<std::string> fork = {};
  };

  void copy_settings_from(const Module& original) override {
    branches_ = static_cast<const Mixed&>(original).branches_;
  }

  int64_t inputs_;
  std::vector<Branch> branches_;
};

}  // namespace

InceptionV3::InceptionV3(const ModelOptions& options) {
  constructed_from<InceptionV3>(options);
  append("Conv2d_1a_3x3", make_unit(options.in_channels, {32, 3, 2}));
  append("Conv2d_2a_3x3", make_unit(32, {32, 3, 1, false}));
  append("Conv2d_2b_3x3", make_unit(32, {64, 3}));
  append(halved);
  append("Conv2d_3b_1x1", make_unit(64, {80}));
  append("Conv2d_4a_3x3", make_unit(80, {192, 3, 1, false}));
  append(halved);

  using Named = std::pair<std::string, int64_t>;
  const Sizes across{1, 7};
  const Sizes down{7, 1};
  for (const auto& [name, inputs] : {Named{"Mixed_5b", 192}, {"Mixed_5c", 256}, {"Mixed_5d", 288}}) {
    append(name, Mixed(inputs))
        .chain("branch1x1", {{64}})
        .chain("branch5x5", {{48}, {64, 5}})
        .chain("branch3x3dbl", {{64}, {96, 3}, {96, 3}})
        .smoothed(inputs == 192 ? 32 : 64);
  }
  append("Mixed_6a", Mixed(288))
      .chain("branch3x3", {{384, 3, 2}})
      .chain("branch3x3dbl", {{64}, {96, 3}, {96, 3, 2}})
      .pooled();
  for (const auto& [name, width] : {Named{"Mixed_6b", 128}, {"Mixed_6c", 160}, {"Mixed_6d", 160}, {"Mixed_6e", 192}}) {
    append(name, Mixed(768))
        .chain("branch1x1", {{192}})
        .chain("branch7x7", {{width}, {width, across}, {192, down}})
        .chain("branch7x7dbl", {{width}, {width, down}, {width, across}, {width, down}, {192, across}})
        .smoothed(192);
  }

  steps_before_aux_ = size();
  aux_ = &child("AuxLogits", Sequential());
  aux_->append("pool", nn::AvgPool2d(5, {.stride = 3}));
  aux_->append("conv0", make_unit(768, {128}));
  aux_->append("conv1", make_unit(128, {768, 5, 1, false}));
  aux_->append(global_mean);
  aux_->append("fc", narrow_linear(768, options.num_classes));

  append("Mixed_7a", Mixed(768))
      .chain("branch3x3", {{192}, {320, 3, 2}})
      .chain("branch7x7x3", {{192}, {192, across}, {192, down}, {192, 3, 2}})
      .pooled();
  for (const auto& [name, inputs] : {Named{"Mixed_7b", 1280}, {"Mixed_7c", 2048}}) {
    append(name, Mixed(inputs))
        .chain("branch1x1", {{320}})
        .chain("branch3x3", {{384}}, true)
        .chain("branch3x3dbl", {{448}, {384, 3}}, true)
        .smoothed(192);
  }
  append(global_mean);
  append("dropout", nn::Dropout());
  append("fc", nn::Linear(2048, options.num_classes));
}

InceptionV3::Logits InceptionV3::with_aux_logits(const Tensor& images) {
  const Tensor middle = run(images, 0, steps_before_aux_);
  return {run(middle, steps_before_aux_, size()), (*aux_)(middle)};
}

}  // namespace spool::models
