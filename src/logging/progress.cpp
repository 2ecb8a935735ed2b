#include "spool/logging/progress.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <numeric>
#include <utility>

#include "spool/distributed.h"
#include "spool/ops/joining.h"
#include "src/base/error.h"
#include "src/logging/entries.h"

namespace spool::logging {
namespace {

using std::int64_t;
using namespace std::chrono_literals;

constexpr const char* kLoss = "loss";
constexpr std::string_view kMetricPrefix = "metric.";
constexpr int64_t kRecentSteps = 20;  ///< The loss that is shown is their mean.
constexpr int64_t kBarWidth = 20;
constexpr std::size_t kMostUnread = 1024;

}  // namespace

Progress::Progress(int64_t epochs, int64_t steps_per_epoch, const ProgressOptions& options)
    : epochs_(epochs),
      steps_per_epoch_(steps_per_epoch),
      unit_(options.unit),
      // mpirun gives its ranks a terminal, even when its own output goes to a file.
      on_terminal_(isatty(STDOUT_FILENO) != 0 && distributed::size() == 1) {
  if (epochs < 0 || steps_per_epoch < 0)
    fail("Progress", "there cannot be {} epochs of {} steps", epochs, steps_per_epoch);
  if (!options.log_dir.empty()) writer_.emplace(options.log_dir);
}

Progress::~Progress() {
  try {
    // After an error, no line is printed, but the losses still reach the log.
    if (std::uncaught_exceptions() > 0) {
      read_losses();
    } else if (distributed::rank() == 0 && printed_steps_ < steps_) {
      print();
    }
    end_line();
  } catch (const std::exception& error) {
    fmt::print(stderr, "Progress: {}\n", error.what());
  }
}

void Progress::step(const Tensor& loss, int64_t samples) {
  const Tensor value = scalar_copy("Progress", loss, DType::f32);
  ++steps_;
  if (distributed::rank() != 0) return;
  if (unread_.size() == kMostUnread || (!unread_.empty() && unread_[0].device() != value.device())) read_losses();
  unread_.push_back(value);
  samples_ += samples * distributed::size();
  if (is_due()) print();
}

void Progress::record(const std::string& name, double value) {
  require_name("Progress", name);
  if (name == kLoss) fail("Progress", "the name \"{}\" is taken by the losses of the steps", name);
  auto curve = std::ranges::find(metrics_, name, &Curve::name);
  if (curve == metrics_.end()) curve = metrics_.insert(curve, {name});
  curve->points.push_back({steps_, value});
  end_line();
  read_losses();
  if (writer_) writer().add_scalar(name, value, steps_);
}

std::vector<Curve> Progress::curves() const {
  std::vector<Curve> all{{kLoss}};
  for (const float loss : losses()) all[0].points.push_back({std::ssize(all[0].points) + 1, loss});
  all.insert(all.end(), metrics_.begin(), metrics_.end());
  return all;
}

SummaryWriter& Progress::writer() {
  if (!writer_) fail("Progress", "there is no writer, since no .log_dir was given");
  // Not while loading, since a load that fails must change nothing.
  if (std::exchange(must_purge_, false)) writer_->purge_from(resumed_steps_ + 1);
  return *writer_;
}

StateDict Progress::state_dict() const {
  StateDict state{{"losses", tensor(losses())}};
  for (const auto& [name, points] : metrics_) {
    std::vector<double> pairs;
    for (const auto& [step, value] : points) pairs.insert(pairs.end(), {static_cast<double>(step), value});
    // The position keeps the order of the curves, which a file does not.
    state.push_back(
        {fmt::format("{}{:06}.{}", kMetricPrefix, state.size(), name), tensor(pairs, {std::ssize(points), 2})});
  }
  return state;
}

void Progress::load_state_dict(const StateDict& state) {
  StateDict sorted = state;
  std::ranges::sort(sorted, {}, &NamedTensor::name);
  if (sorted.empty() || sorted[0].name != "losses") fail("Progress", "another part was stored");
  std::vector<Curve> metrics;
  for (const auto& [name, stored] : std::span(sorted).subspan(1)) {
    if (!name.starts_with(kMetricPrefix) || stored.dim() != 2 || stored.size(1) != 2)
      fail("Progress", "another part was stored");
    Curve& curve = metrics.emplace_back(Curve{name.substr(name.find('.', kMetricPrefix.size()) + 1)});
    const std::vector<int64_t> steps = stored.select(1, 0).to_vector<int64_t>();
    const std::vector<double> values = stored.select(1, 1).to_vector<double>();
    for (std::size_t index = 0; index < steps.size(); ++index) curve.points.push_back({steps[index], values[index]});
  }
  read_losses();
  losses_ = sorted[0].tensor.to_vector<float>();
  metrics_ = std::move(metrics);
  steps_ = resumed_steps_ = printed_steps_ = std::ssize(losses_);
  must_purge_ = steps_ > 0;
  samples_ = 0;
  start_ = Clock::now();
}

std::vector<float> Progress::losses() const {
  std::vector<float> all = losses_;
  if (!unread_.empty()) std::ranges::copy(stack(unread_).to_vector<float>(), std::back_inserter(all));
  return all;
}

void Progress::read_losses() {
  if (unread_.empty()) return;
  for (const float loss : stack(std::exchange(unread_, {})).to_vector<float>()) {
    losses_.push_back(loss);
    if (writer_) writer().add_scalar(kLoss, loss, std::ssize(losses_));
  }
}

bool Progress::is_due() const {
  if (steps_per_epoch_ > 0 && steps_ % steps_per_epoch_ == 0) return true;
  if (on_terminal_ || steps_per_epoch_ == 0) return Clock::now() - last_print_ > (on_terminal_ ? 200ms : 10s);
  return steps_ * 10 / steps_per_epoch_ != (steps_ - 1) * 10 / steps_per_epoch_;
}

void Progress::print() {
  read_losses();
  printed_steps_ = steps_;
  last_print_ = Clock::now();
  const double seconds = std::chrono::duration<double>(last_print_ - start_).count();
  const int64_t recent = std::min(std::ssize(losses_), kRecentSteps);
  const double loss = std::accumulate(losses_.end() - recent, losses_.end(), 0.0) / static_cast<double>(recent);
  std::string line = fmt::format("loss {:.4f}  {:.0f} {}/s", loss, static_cast<double>(samples_) / seconds, unit_);

  if (steps_per_epoch_ == 0) {
    line = fmt::format("step {}  {}", steps_, line);
  } else {
    const auto left =
        static_cast<int64_t>(seconds * static_cast<double>(std::max<int64_t>(epochs_ * steps_per_epoch_ - steps_, 0)) /
                             static_cast<double>(steps_ - resumed_steps_));
    const int64_t in_epoch = (steps_ - 1) % steps_per_epoch_ + 1;
    const std::string place =
        on_terminal_ ? fmt::format("[{:<{}}]", std::string(kBarWidth * in_epoch / steps_per_epoch_, '#'), kBarWidth)
                     : fmt::format(" step {}/{} ", in_epoch, steps_per_epoch_);
    line = fmt::format("epoch {}/{} {} {}  {}:{:02} left", (steps_ - 1) / steps_per_epoch_ + 1, epochs_, place, line,
                       left / 60, left % 60);
  }
  std::fputs((on_terminal_ ? "\r" + line + "\033[K" : line).c_str(), stdout);
  line_is_open_ = true;
  if (!on_terminal_ || (steps_per_epoch_ > 0 && steps_ % steps_per_epoch_ == 0)) end_line();
  std::fflush(stdout);
}

void Progress::end_line() {
  if (std::exchange(line_is_open_, false)) std::fputc('\n', stdout);
}

}  // namespace spool::logging
