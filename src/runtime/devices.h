#pragma once

#include <atomic>

#include "src/runtime/backend.h"

// The back ends of this process, and the settings that they share.

namespace spool {

struct ProcessSettings final : Settings {
  Tf32Mode tf32_mode() const override { return tf32; }
  bool is_deterministic() const override { return deterministic; }

  std::atomic<Tf32Mode> tf32 = Tf32Mode::convolutions_and_rnns;
  std::atomic<bool> deterministic = false;
};
ProcessSettings& process_settings();

/// Throws if the device is unusable.
Backend& backend_of(Device device);

/// `Device::best()` for a process with this rank among those on its machine. The ranks take the GPUs in turn.
Device best_device(int local_rank);

}  // namespace spool
