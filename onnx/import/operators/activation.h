#pragma once

#include <algorithm>
#include <cctype>

#include "onnx/import/node_call.h"
#include "spool/ops/activation.h"

namespace spool::onnx::imported {

/// An activation that a node names in an attribute, in any case.
struct Activation {
  explicit Activation(std::string given, double alpha = 0, double beta = 0)
      : name(std::move(given)), alpha(alpha), beta(beta) {
    std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
  }

  Tensor operator()(const Tensor& x) const {
    if (name == "sigmoid") return sigmoid(x);
    if (name == "tanh") return tanh(x);
    if (name == "relu") return relu(x);
    if (name == "affine") return x * alpha + beta;
    if (name == "leakyrelu") return leaky_relu(x, alpha);
    if (name == "thresholdedrelu") return where(x > alpha, x, 0);
    if (name == "scaledtanh") return tanh(x * beta) * alpha;
    if (name == "hardsigmoid") return hardtanh(x * alpha + beta, 0, 1);
    if (name == "elu") return elu(x, alpha);
    if (name == "selu") return elu(x, alpha) * beta;
    if (name == "clip") return clamp(x, alpha, beta);
    if (name == "softsign") return softsign(x);
    require(name == "softplus", "there is no activation \"{:.40}\"", name);
    return softplus(x);
  }

  std::string name;
  double alpha;
  double beta;
};

}  // namespace spool::onnx::imported
