#include "bench/models/models.h"

namespace bench {
namespace {

using namespace spool;

struct Recommender : nn::Module {
  Recommender(const ModelSizes& n, const Data& data)
      : x(data.classes(n["rows"], {n["batch"], n["fields"]})),
        y(data.classes(2, {n["batch"], 1}).to(DType::f32)),
        body(child("body", nn::Sequential(nn::Embedding(n["rows"], n["features"]), nn::Flatten(),
                                          nn::Linear(n["fields"] * n["features"], n["width"]), nn::ReLU(),
                                          nn::Linear(n["width"], n["width"]), nn::ReLU(), nn::Linear(n["width"], 1)))) {
  }

  Tensor loss() { return binary_cross_entropy_with_logits(body(x), y); }

  Tensor x;
  Tensor y;
  nn::Sequential& body;
};

/// Fits u(x, t) to Burgers' equation, which takes second derivatives.
struct PhysicsInformed : nn::Module {
  PhysicsInformed(const ModelSizes& n, const Data& data) : points(parameter(data.reals({n["batch"], 2}))) {
    for (int64_t layer = 0; layer < n["layers"]; ++layer)
      body.append(nn::Sequential(nn::Linear(layer == 0 ? 2 : n["width"], n["width"]), nn::Tanh()));
    body.append(nn::Linear(n["width"], 1));
  }

  Tensor loss() {
    const auto slopes = [&](const Tensor& values) {
      return gradients({sum(values)}, {points}, {.create_graph = true})[0];
    };
    const Tensor u = body(points).squeeze(1);
    const Tensor first = slopes(u);
    const Tensor u_x = first.select(1, 0);
    return mean(square(first.select(1, 1) + u * u_x - 0.01 * slopes(u_x).select(1, 0)));
  }

  Tensor points;
  nn::Sequential& body = child("body", nn::Sequential());
};

}  // namespace

std::vector<Workload> vector_models() {
  return {training<Recommender>("embedding_mlp"), training<PhysicsInformed>("physics_informed")};
}

}  // namespace bench
