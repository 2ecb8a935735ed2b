// Learns which points lie outside the unit circle, and exports the model.
#include <spool/spool.h>

#include <iostream>

using namespace spool;

struct Net : nn::Module {
  nn::Linear& hidden = child("hidden", nn::Linear(2, 32));
  nn::Linear& out = child("out", nn::Linear(32, 2));

  Tensor operator()(const Tensor& x) { return out(relu(hidden(x))); }
};

int main() {
  const Tensor points = randn({512, 2});
  const Tensor labels = (norm(points, 1) > 1).to(DType::i64);
  data::Loader loader(data::tensors(points, labels), {.batch_size = 64, .shuffle = true});

  Net model;
  optim::Adam adam(model.parameters(), {.lr = 0.02});
  while (loader.epoch() < 25) {
    for (const auto& [x, y] : loader) adam.step(backward(cross_entropy(model(x), y)));
  }

  std::cout << "accuracy " << mean((argmax(model(points), 1) == labels).to(DType::f32)).item<float>() << '\n';
  onnx::save("net.onnx", model, {points}, {.inputs = {{"points", {"batch"}}}, .outputs = {"logits"}});
}
