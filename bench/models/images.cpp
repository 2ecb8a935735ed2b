#include "bench/models/models.h"

namespace bench {
namespace {

using namespace spool;

/// Group norm, SiLU, bilinear upsampling, and a loss for each pixel.
struct UNet : nn::Module {
  UNet(const ModelSizes& n, const Data& data)
      : x(data.reals({n["batch"], 3, n["side"], n["side"]})),
        y(data.classes(n["classes"], {n["batch"], n["side"], n["side"]})) {
    const int64_t width = n["width"];
    const auto block = [&](int64_t in, int64_t out) {
      return &child(
          std::to_string(blocks.size()),
          nn::Sequential(nn::Conv2d(in, out, 3, {.padding = 1}), nn::GroupNorm(n["groups"], out), nn::SiLU(),
                         nn::Conv2d(out, out, 3, {.padding = 1}), nn::GroupNorm(n["groups"], out), nn::SiLU()));
    };
    for (const auto& [in, out] : {std::pair<int64_t, int64_t>{3, width},
                                  {width, 2 * width},
                                  {2 * width, 4 * width},
                                  {6 * width, 2 * width},
                                  {3 * width, width}})
      blocks.push_back(block(in, out));
    head = &child("head", nn::Conv2d(width, n["classes"], 1));
  }

  Tensor loss() {
    const auto up = [](const Tensor& low, const Tensor& skip) {
      return cat({interpolate(low, {.scale_factor = 2, .mode = Interpolation::linear}), skip}, 1);
    };
    const Tensor top = (*blocks[0])(x);
    const Tensor middle = (*blocks[1])(max_pool2d(top, 2));
    const Tensor bottom = (*blocks[2])(max_pool2d(middle, 2));
    return cross_entropy((*head)((*blocks[4])(up((*blocks[3])(up(bottom, middle)), top))), y);
  }

  Tensor x;
  Tensor y;
  std::vector<nn::Sequential*> blocks;
  nn::Conv2d* head;
};

struct InvertedResidual : nn::Module {
  InvertedResidual(int64_t in, int64_t out, int64_t wide, int64_t kernel, int64_t stride)
      : body(child("body",
                   nn::Sequential(nn::Conv2d(in, wide, 1, {.bias = false}), nn::BatchNorm2d(wide), nn::SiLU(),
                                  nn::Conv2d(wide, wide, kernel,
                                             {.stride = stride, .padding = kernel / 2, .groups = wide, .bias = false}),
                                  nn::BatchNorm2d(wide), nn::SiLU(), nn::Conv2d(wide, out, 1, {.bias = false}),
                                  nn::BatchNorm2d(out)))),
        is_residual(stride == 1) {}

  Tensor operator()(const Tensor& x) { return is_residual ? x + body(x) : body(x); }

  nn::Sequential& body;
  bool is_residual;
};

struct MobileNet : nn::Module {
  MobileNet(const ModelSizes& n, const Data& data)
      : x(data.reals({n["batch"], 3, n["side"], n["side"]})), y(data.classes(10, {n["batch"]})) {
    int64_t width = n["width"];
    body.append(nn::Sequential(nn::Conv2d(3, width, 3, {.stride = 2, .padding = 1, .bias = false}),
                               nn::BatchNorm2d(width), nn::SiLU()));
    for (const int64_t kernel : {3, 5, 3}) {
      const int64_t next = width + n["growth"];
      body.append(InvertedResidual(width, next, width * n["expansion"], kernel, 2));
      body.append(InvertedResidual(next, next, next * n["expansion"], kernel, 1));
      width = next;
    }
    body.append(nn::Sequential(nn::AdaptiveAvgPool2d(1), nn::Flatten(), nn::Linear(width, 10)));
  }

  Tensor loss() { return cross_entropy(body(x), y); }

  Tensor x;
  Tensor y;
  nn::Sequential& body = child("body", nn::Sequential());
};

struct Autoencoder : nn::Module {
  Autoencoder(const ModelSizes& n, const Data& data) : x(data.reals({n["batch"], 3, n["side"], n["side"]})) {
    const std::array<int64_t, 4> widths{3, n["width"], 2 * n["width"], 4 * n["width"]};
    for (int level = 0; level < 3; ++level)
      body.append(
          nn::Sequential(nn::Conv2d(widths[level], widths[level + 1], 4, {.stride = 2, .padding = 1}), nn::ReLU()));
    for (int level = 3; level > 0; --level) {
      body.append(nn::ConvTranspose2d(widths[level], widths[level - 1], 4, {.stride = 2, .padding = 1}));
      if (level > 1) body.append(nn::ReLU());
    }
  }

  Tensor loss() { return mse_loss(body(x), x); }

  Tensor x;
  nn::Sequential& body = child("body", nn::Sequential());
};

}  // namespace

std::vector<Workload> image_models() {
  return {training<UNet>("unet"), training<MobileNet>("inverted_residuals"), training<Autoencoder>("autoencoder")};
}

}  // namespace bench
