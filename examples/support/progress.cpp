#include "examples/support/progress.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <numeric>
#include <utility>

#include "spool/distributed.h"
#include "spool/grad_mode.h"
#include "spool/ops/joining.h"

namespace support {

using std::int64_t;

Progress::Progress(int64_t epochs, int64_t steps_per_epoch, std::string unit)
    : epochs_(epochs),
      steps_per_epoch_(steps_per_epoch),
      unit_(std::move(unit)),
      // mpirun gives its ranks a terminal, even when its own output goes to a file.
      on_terminal_(isatty(STDOUT_FILENO) != 0 && spool::distributed::size() == 1) {}

void Progress::step(const spool::Tensor& loss, int64_t samples) {
  if (spool::distributed::rank() != 0) return;
  unread_.push_back(detach(loss).to(spool::DType::f32));
  samples_ += samples * spool::distributed::size();
  ++steps_;
  const bool is_due = on_terminal_ ? Clock::now() - last_print_ > std::chrono::milliseconds(200)
                                   : steps_ * 10 / steps_per_epoch_ != (steps_ - 1) * 10 / steps_per_epoch_;
  if (is_due || steps_ % steps_per_epoch_ == 0) print();
}

std::vector<float> Progress::losses() const {
  std::vector<float> all = losses_;
  if (!unread_.empty()) std::ranges::copy(stack(unread_).to_vector<float>(), std::back_inserter(all));
  return all;
}

spool::StateDict Progress::state_dict() const { return {{"losses", spool::tensor(losses())}}; }

void Progress::load_state_dict(const spool::StateDict& state) {
  if (state.size() != 1) throw spool::Error("Progress: another part was stored");
  losses_ = state[0].tensor.to_vector<float>();
  steps_ = resumed_steps_ = std::ssize(losses_);
}

void Progress::print() {
  for (const float loss : stack(std::exchange(unread_, {})).to_vector<float>()) losses_.push_back(loss);
  last_print_ = Clock::now();
  const double seconds = std::chrono::duration<double>(last_print_ - start_).count();
  const int64_t recent = std::min<int64_t>(steps_, 20);
  const double loss = std::accumulate(losses_.end() - recent, losses_.end(), 0.0) / static_cast<double>(recent);
  const auto left = static_cast<int64_t>(seconds * static_cast<double>(epochs_ * steps_per_epoch_ - steps_) /
                                         static_cast<double>(steps_ - resumed_steps_));
  const int64_t in_epoch = (steps_ - 1) % steps_per_epoch_ + 1;

  const std::string epoch = fmt::format("epoch {}/{}", (steps_ - 1) / steps_per_epoch_ + 1, epochs_);
  const std::string figures = fmt::format("loss {:.4f}  {:.0f} {}/s  {}:{:02} left", loss,
                                          static_cast<double>(samples_) / seconds, unit_, left / 60, left % 60);
  if (on_terminal_) {
    constexpr int64_t kWidth = 20;
    const std::string bar(kWidth * in_epoch / steps_per_epoch_, '#');
    fmt::print("\r{} [{:<{}}] {}\033[K{}", epoch, bar, kWidth, figures, in_epoch == steps_per_epoch_ ? "\n" : "");
  } else {
    fmt::print("{}  step {}/{}  {}\n", epoch, in_epoch, steps_per_epoch_, figures);
  }
  std::fflush(stdout);
}

}  // namespace support
