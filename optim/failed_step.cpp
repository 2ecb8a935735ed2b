#include <algorithm>

#include "spool/optim/optimizer.h"
#include "src/dispatch/lazy_mode.h"

namespace spool::optim {
namespace {

bool lacks_values(const Tensor& tensor) { return tensor.defined() && tensor.impl().storage->awaited_from != nullptr; }

}  // namespace

// Inside `compile`, the counts move on when a step is recorded. If the kernels then stop short of it, eager code would
// never have begun it.
void Optimizer::prepare_for_failure() {
  LazyMode* lazy = LazyMode::active();
  if (lazy == nullptr) return;
  struct Progress {
    std::int64_t updates;
    Tensor skipped;
    Tensor held_grad;
    Tensor held_rows;
  };
  std::vector<Progress> before;
  before.reserve(entries_.size());
  for (const Entry& entry : entries_)
    before.push_back({entry.updates, entry.skipped, entry.held_grad, entry.held_rows});
  if (lifetime_.token == nullptr) lifetime_.token = std::make_shared<char>();
  lazy->on_failure([this, alive = std::weak_ptr(lifetime_.token), before = std::move(before), steps = steps_,
                    held_batches = held_batches_, held_scale = held_scale_](bool was_reached) {
    if (alive.expired()) return;
    for (std::size_t index = 0; index < std::min(before.size(), entries_.size()); ++index) {
      Entry& entry = entries_[index];
      if (!was_reached || lacks_values(entry.skipped)) entry.skipped = before[index].skipped;
      if (was_reached) continue;
      entry.updates = before[index].updates;
      entry.held_grad = before[index].held_grad;
      entry.held_rows = before[index].held_rows;
      entry.applied = false;
    }
    if (!was_reached) {
      steps_ = steps;
      held_batches_ = held_batches;
      held_scale_ = held_scale;
      is_open_ = false;
    } else if (lacks_values(held_scale_) || std::ranges::any_of(entries_, lacks_values, &Entry::held_grad)) {
      cancel_step();
    }
  });
}

}  // namespace spool::optim
