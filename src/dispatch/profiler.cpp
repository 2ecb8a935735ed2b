#include <algorithm>
#include <chrono>
#include <functional>
#include <map>
#include <utility>

#include "src/base/error.h"
#include "src/base/pending_file.h"
#include "src/dispatch/profile_mode.h"
#include "src/runtime/backend.h"

namespace spool {
namespace {

thread_local Profiler* active_profiler = nullptr;

double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

double when_idle(Device device) {
  backend_of(device).synchronize();
  return now();
}

double megabytes(std::size_t bytes) { return static_cast<double>(bytes) / 1e6; }

}  // namespace

Profiler::Profiler() : previous_(std::exchange(active_profiler, this)), start_seconds_(now()) {}

Profiler::~Profiler() { active_profiler = previous_; }

std::string Profiler::table() const {
  struct Row {
    std::string name;
    int64_t calls = 0;
    double seconds = 0;
    std::size_t output_bytes = 0;
    std::size_t peak_bytes = 0;
  };
  std::map<std::string, Row> by_name;
  double total = 0;
  for (const Event& event : events_) {
    Row& row = by_name[event.name];
    row = {event.name, row.calls + 1, row.seconds + event.seconds, row.output_bytes + event.output_bytes,
           std::max(row.peak_bytes, event.used_bytes)};
    total += event.seconds;
  }
  std::vector<Row> rows;
  for (auto& [name, row] : by_name) rows.push_back(std::move(row));
  std::ranges::sort(rows, std::greater(), &Row::seconds);
  std::string text =
      fmt::format("{:>10} {:>6} {:>7} {:>11} {:>10}  op\n", "ms", "share", "calls", "MB written", "MB in use");
  for (const Row& row : rows) {
    text += fmt::format("{:10.3f} {:5.1f}% {:7} {:11.3f} {:10.3f}  {}\n", 1e3 * row.seconds, 100 * row.seconds / total,
                        row.calls, megabytes(row.output_bytes), megabytes(row.peak_bytes), row.name);
  }
  return text;
}

// The names are Spool's own, and need no escaping.
void Profiler::save_trace(const std::filesystem::path& path) const {
  std::string json = "{\"traceEvents\": [";
  for (const Event& event : events_) {
    json += fmt::format(R"({}
{{"name": "{}", "cat": "{}", "ph": "X", "pid": 0, "tid": 0, "ts": {:.3f}, "dur": {:.3f}, )"
                        R"("args": {{"output_bytes": {}, "used_bytes": {}}}}})",
                        &event == events_.data() ? "" : ",", event.name, event.device, 1e6 * event.start_seconds,
                        1e6 * event.seconds, event.output_bytes, event.used_bytes);
  }
  PendingFile file("Profiler::save_trace", path);
  file.write(json + "\n]}\n");
  file.commit();
}

bool ProfiledKernel::is_wanted() { return active_profiler != nullptr; }

ProfiledKernel::ProfiledKernel(Device device) : device_(device), start_seconds_(when_idle(device)) {}

void ProfiledKernel::finish(std::string name, std::span<const View> outputs) const {
  const double seconds = when_idle(device_) - start_seconds_;
  std::size_t bytes = 0;
  for (const View& output : outputs) bytes += output.present() ? output.dense_bytes() : 0;
  active_profiler->events_.push_back({std::move(name), device_, start_seconds_ - active_profiler->start_seconds_,
                                      seconds, bytes, memory_stats(device_).used_bytes});
}

}  // namespace spool
