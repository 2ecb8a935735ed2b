#include "tests/simulator/libraries/nccl_group.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "tests/simulator/machine/machine.h"

namespace spool::simulator {
namespace {

constexpr std::size_t kPieceBytes = 1 << 20;
constexpr std::chrono::microseconds kPause{200};

}  // namespace

/// It starts as zeros.
struct Group::Shared {
  void meet(int size) {
    const std::int64_t goal = (arrivals++ / size + 1) * size;
    while (arrivals < goal) std::this_thread::sleep_for(kPause / 4);
  }

  std::atomic<std::int64_t> arrivals;
  std::atomic<std::int64_t> wanted;  ///< How many collectives some rank has begun.
  std::array<std::atomic<std::int64_t>, kMostRanks> announced;
  alignas(double) std::array<std::array<std::byte, kPieceBytes>, kMostRanks> pieces;
};

Group::Group(const std::string& name, int rank, int size) : rank_(rank), size_(size) {
  if (size > kMostRanks) stop("at most {} ranks are simulated", kMostRanks);
  const int file = shm_open(name.c_str(), O_CREAT | O_RDWR, 0600);
  const bool has_size = file >= 0 && ftruncate(file, sizeof(Shared)) == 0;
  void* mapping = has_size ? mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) : MAP_FAILED;
  if (mapping == MAP_FAILED) stop("cannot share memory between ranks: {}", std::strerror(errno));
  close(file);
  shared_ = static_cast<Shared*>(mapping);
  shared_->meet(size);
  if (rank == 0) shm_unlink(name.c_str());
  server_ = std::jthread([this](const std::stop_token& token) { serve(token); });
}

Group::~Group() {
  server_ = {};
  munmap(shared_, sizeof(Shared));
}

void Group::announce(TaskPointer collective) {
  while (!queued_.empty() && queued_.front()->is_done()) queued_.pop_front();
  queued_.push_back(std::move(collective));
  ++shared_->announced.at(rank_);
}

void Group::begin(const std::string& description) {
  shared_->wanted = ++begun_;
  std::string own = description;
  own.resize(128);
  exchange(std::as_bytes(std::span(own)), [&](std::size_t /*offset*/, auto all) {
    for (const std::span<const std::byte> other : all) {
      const std::string_view text(reinterpret_cast<const char*>(other.data()));
      if (text != description) stop("one rank's {} met another's {}", description, text);
    }
  });
}

void Group::exchange(std::span<const std::byte> own, const Take& take) {
  for (std::size_t offset = 0; offset < own.size(); offset += kPieceBytes) {
    const std::size_t bytes = std::min(kPieceBytes, own.size() - offset);
    std::memcpy(shared_->pieces.at(rank_).data(), &own[offset], bytes);
    shared_->meet(size_);
    std::vector<std::span<const std::byte>> all;
    for (int rank = 0; rank < size_; ++rank) all.emplace_back(shared_->pieces.at(rank).data(), bytes);
    take(offset, all);
    shared_->meet(size_);
  }
}

// This holds the machine's mutex through a collective, so it starts one only when no rank has yet to queue it.
void Group::serve(const std::stop_token& token) {
  for (; !token.stop_requested(); std::this_thread::sleep_for(kPause)) {
    const auto is_due = [&] {
      return shared_->wanted > begun_ && std::all_of(shared_->announced.begin(), shared_->announced.begin() + size_,
                                                     [&](const auto& count) { return count > begun_; });
    };
    if (!is_due()) continue;
    const std::unique_lock lock(machine().mutex, std::try_to_lock);
    if (lock && is_due()) finish(*std::ranges::find(queued_, false, &Task::is_done));
  }
}

}  // namespace spool::simulator
