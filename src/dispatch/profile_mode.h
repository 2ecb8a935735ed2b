#pragma once

#include <span>
#include <string>

#include "spool/profiler.h"
#include "src/ir/view.h"

namespace spool {

/// Reports one kernel to the thread's profiler.
class ProfiledKernel {
 public:
  /// Whether the thread has a profiler.
  static bool is_wanted();

  explicit ProfiledKernel(Device device);
  void finish(std::string name, std::span<const View> outputs) const;

 private:
  Device device_;
  double start_seconds_;
};

}  // namespace spool
