#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "spool/profiler.h"
#include "src/dispatch/mode.h"

namespace spool {

/// Times the kernels of its thread while it lives.
class ProfileMode final : public ModeAt<ProfileMode, Level::profile> {
 public:
  explicit ProfileMode(std::vector<Profiler::Event>& events);

  void dispatch(const Call& call, Tensors& outputs) override;

  /// For work that does not pass the modes as it runs, as that of a compiled function does not.
  void time(std::string name, Device device, std::size_t output_bytes, const std::function<void()>& run);

 private:
  std::vector<Profiler::Event>& events_;
  double start_seconds_;
  Scope scope_{this};
};

}  // namespace spool
