#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "spool/compile.h"

namespace bench {

/// Forward, loss, backward and the optimizer's update, on random data that is already on the device.
/// It returns the loss.
using Step = std::function<spool::Tensor()>;

/// A model's sizes by name.
struct ModelSizes {
  std::int64_t operator[](const std::string& name) const;

  std::map<std::string, std::int64_t> values;
};

struct Setting {
  spool::Device device;
  spool::DType dtype;  ///< Of the matmuls and convolutions.
  bool compiled;
  ModelSizes sizes;
};

struct Prepared {
  Step step;
  std::function<spool::PlanReport()> plan;  ///< When compiled.
  std::vector<spool::Tensor> start;         ///< The parameters, then the inputs and targets of each batch.
};

/// The step, compiled if the setting says so.
Prepared prepared(const Setting& setting, Step step, std::vector<spool::Tensor> start = {});

struct Workload {
  std::string name;
  std::function<Prepared(const Setting&)> prepare;
};

/// The nine workloads of peer_torch.py.
std::vector<Workload> workloads();

}  // namespace bench
