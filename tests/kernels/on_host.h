#pragma once

#include <gtest/gtest.h>
#include <spool/spool.h>

#include <vector>

#include "kernels/cuda/codegen/launch.h"

namespace spool::cuda {

/// With NVRTC, for sm_80 and sm_90.
void expect_compiles(const KernelLaunch& launch);

/// Also compiles the kernel for the host, and runs it there.
void run_on_host(const KernelLaunch& launch);

/// Host memory with a tensor's elements, which stands in for the device's.
template <class T>
struct Host {
  explicit Host(const Tensor& tensor) : values(tensor.to_vector<T>()), shape(tensor.shape()) {}
  View view() { return View::dense(values.data(), dtype_of<T>(), shape); }

  /// The largest difference from a tensor of this shape; NaN if there is one.
  double distance_from(const Tensor& other) const {
    return max(abs(tensor(values, shape) - other)).template item<double>();
  }

  std::vector<T> values;
  Shape shape;
};

}  // namespace spool::cuda
