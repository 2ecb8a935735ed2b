#pragma once

#include <spool/spool.h>

#include <memory>

#include "bench/workloads.h"

// Twelve ordinary kinds of model, written as a user would. peer_models.py has the same ones, and model_sizes.py
// draws their sizes.

namespace bench {

std::vector<Workload> image_models();
std::vector<Workload> sequence_models();
std::vector<Workload> vector_models();

/// Random data on the setting's device.
struct Data {
  spool::Tensor reals(const spool::Shape& shape) const { return spool::randn(shape, {.device = device}); }
  spool::Tensor classes(std::int64_t count, const spool::Shape& shape) const {
    return spool::randint(count, shape, {.device = device});
  }

  spool::Device device;
};

/// A step of AdamW on a module that is made from the sizes, holds its batch, and has a function `loss`.
template <class Model>
Workload training(std::string name) {
  const auto prepare = [](const Setting& setting) {
    const auto model = std::make_shared<Model>(setting.sizes, Data{setting.device});
    model->to(setting.device);
    const auto optimizer = std::make_shared<spool::optim::AdamW>(model->parameters());
    return prepared(setting, [=] {
      const spool::Autocast precision(setting.dtype);
      spool::Tensor loss = model->loss();
      optimizer->step(spool::backward(loss));
      return loss;
    });
  };
  return {std::move(name), prepare};
}

}  // namespace bench
