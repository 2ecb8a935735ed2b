#include "optim/rates/schedule_memory.h"

#include <algorithm>
#include <mutex>
#include <thread>

#include "src/base/override.h"

namespace spool::optim {
namespace {

thread_local constinit std::vector<Memory>* noted_reads = nullptr;

struct Listed {
  std::weak_ptr<std::vector<double>> memory;
  std::vector<double> initial;
  std::thread::id thread = std::this_thread::get_id();
  std::weak_ptr<int> claim = {};
};

struct Registry {
  std::mutex mutex;
  std::vector<Listed> plateaus;
};

Registry& registry() {
  static auto* const never_destroyed = new Registry;
  return *never_destroyed;
}

void for_each_plateau(const std::function<void(Listed&, const Memory&)>& visit) {
  const std::lock_guard lock(registry().mutex);
  for (Listed& plateau : registry().plateaus) {
    if (const Memory memory = plateau.memory.lock()) visit(plateau, memory);
  }
}

bool has(const std::vector<Memory>& memories, const Memory& memory) { return std::ranges::count(memories, memory) > 0; }

}  // namespace

void note_read(const Memory& memory) {
  if (noted_reads != nullptr && !has(*noted_reads, memory)) noted_reads->push_back(memory);
}

void find_reads(std::vector<Memory>& found, const std::function<void()>& evaluate) {
  const Override noting(noted_reads, &found);
  evaluate();
}

void register_plateau(const Memory& memory) {
  const std::lock_guard lock(registry().mutex);
  std::erase_if(registry().plateaus, [](const Listed& plateau) { return plateau.memory.expired(); });
  registry().plateaus.push_back({memory, *memory});
}

bool is_plateau(const Memory& memory) {
  bool is_listed = false;
  for_each_plateau([&](const Listed& /*plateau*/, const Memory& other) { is_listed |= other == memory; });
  return is_listed;
}

PlateauClaim::PlateauClaim(const std::vector<Memory>& known, bool takes_unclaimed) {
  for_each_plateau([&](Listed& plateau, const Memory& memory) {
    const bool is_unclaimed = plateau.claim.expired() && plateau.thread == std::this_thread::get_id();
    if (has(known, memory) || (takes_unclaimed && is_unclaimed)) plateau.claim = token_;
  });
}

PlateauClaim::Plateaus PlateauClaim::except(const std::vector<Memory>& known) const {
  Plateaus others;
  for_each_plateau([&](const Listed& plateau, const Memory& memory) {
    if (plateau.claim.lock() != token_ || has(known, memory)) return;
    others.memories.push_back(memory);
    others.have_changed |= *memory != plateau.initial;
  });
  return others;
}

}  // namespace spool::optim
