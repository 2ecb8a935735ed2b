#pragma once

#include <functional>
#include <string>
#include <vector>

#include "spool/device.h"

namespace bench {

/// Forward, loss, backward and the optimizer's update, on random data that is already on the device.
using Step = std::function<void()>;

struct Workload {
  std::string name;
  std::function<Step(spool::Device)> prepare;
};

/// The nine workloads of peer_torch.py.
std::vector<Workload> workloads();

}  // namespace bench
