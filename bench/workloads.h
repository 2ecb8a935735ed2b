#pragma once

#include <functional>
#include <string>
#include <vector>

#include "spool/compile.h"

namespace bench {

/// Forward, loss, backward and the optimizer's update, on random data that is already on the device.
/// It returns the loss.
using Step = std::function<spool::Tensor()>;

struct Setting {
  spool::Device device;
  spool::DType dtype;  ///< Of the products.
  bool compiled;
};

struct Prepared {
  Step step;
  std::function<spool::PlanReport()> plan;  ///< When compiled.
  std::vector<spool::Tensor> start;         ///< The parameters, then the inputs and targets of each batch.
};

struct Workload {
  std::string name;
  std::function<Prepared(const Setting&)> prepare;
};

/// The nine workloads of peer_torch.py.
std::vector<Workload> workloads();

}  // namespace bench
