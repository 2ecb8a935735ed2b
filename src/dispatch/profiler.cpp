#include <algorithm>
#include <chrono>
#include <functional>
#include <map>
#include <utility>

#include "src/base/error.h"
#include "src/base/pending_file.h"
#include "src/dispatch/profile_mode.h"
#include "src/runtime/devices.h"

namespace spool {
namespace {

double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

double when_idle(Device device) {
  backend_of(device).synchronize();
  return now();
}

double megabytes(std::size_t bytes) { return static_cast<double>(bytes) / 1e6; }

}  // namespace

Profiler::Profiler() : mode_(std::make_unique<ProfileMode>(events_)) {}
Profiler::~Profiler() = default;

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

ProfileMode::ProfileMode(std::vector<Profiler::Event>& events) : events_(events), start_seconds_(now()) {}

void ProfileMode::dispatch(const Call& call, Tensors& outputs) {
  if (call.op.kernel == nullptr || !has_elements(outputs)) return redispatch(call, outputs);
  std::size_t bytes = 0;
  for (const Tensor& output : outputs) bytes += output.defined() ? output.numel() * size_of(output.dtype()) : 0;
  time(Origin::of(call.op.name).label(), outputs.front().device(), bytes, [&] { redispatch(call, outputs); });
}

void ProfileMode::time(std::string name, Device device, std::size_t output_bytes, const std::function<void()>& run) {
  const double start = when_idle(device);
  run();
  const double seconds = when_idle(device) - start;
  events_.push_back(
      {std::move(name), device, start - start_seconds_, seconds, output_bytes, memory_stats(device).used_bytes});
}

}  // namespace spool
