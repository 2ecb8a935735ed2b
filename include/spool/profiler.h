#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "spool/device.h"

#pragma GCC visibility push(default)
namespace spool {

class ProfileMode;

/// Times every kernel that this thread runs while it lives, eager or compiled. It waits for the device after each, so
/// on a GPU the sum is more than the same work takes otherwise.
class Profiler {
 public:
  struct Event {
    std::string name;  ///< The op, or the ops that were fused.
    Device device;
    double start_seconds;
    double seconds;
    std::size_t output_bytes;  ///< What it wrote.
    std::size_t used_bytes;    ///< The device's memory in use afterwards.
  };

  [[nodiscard]] Profiler();
  ~Profiler();
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;

  const std::vector<Event>& events() const { return events_; }

  /// A row for each name, with its calls, time and memory; the slowest first.
  std::string table() const;

  /// Writes the events in Chrome's trace format, which Perfetto opens.
  void save_trace(const std::filesystem::path& path) const;

 private:
  std::vector<Event> events_;
  std::unique_ptr<ProfileMode> mode_;
};

}  // namespace spool
#pragma GCC visibility pop
