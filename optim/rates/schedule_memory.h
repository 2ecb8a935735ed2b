#pragma once

#include <functional>
#include <memory>
#include <vector>

// Finds the memories, such as a `Plateau`'s, that a lambda depends on, so that checkpoints can hold them. Calling the
// lambda shows those that it reads at one step. It cannot be called for the steps to come, since it may index a table.
// So a lambda also answers for each plateau that was made before it on its thread and that no other schedule has.

namespace spool::optim {

using Memory = std::shared_ptr<std::vector<double>>;

/// Called by each schedule that has a memory, as it is evaluated.
void note_read(const Memory& memory);

/// Calls `evaluate`, and adds the memories that it reads to `found`, unless they are there.
void find_reads(std::vector<Memory>& found, const std::function<void()>& evaluate);

void register_plateau(const Memory& memory);
bool is_plateau(const Memory& memory);

/// A schedule's claim to plateaus, which ends with the last copy of this object.
class PlateauClaim {
 public:
  /// Claims the plateaus among `known`, and with `takes_unclaimed` all of this thread's that no one has claimed.
  PlateauClaim(const std::vector<Memory>& known, bool takes_unclaimed);

  struct Plateaus {
    std::vector<Memory> memories;  ///< In the order of their making.
    bool have_changed = false;     ///< Whether any has observed a metric.
  };

  Plateaus except(const std::vector<Memory>& known) const;

 private:
  std::shared_ptr<int> token_ = std::make_shared<int>();
};

}  // namespace spool::optim
