#include "tests/simulator/machine/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <csignal>
#include <cstring>
#include <map>

#include "tests/simulator/machine/machine.h"

namespace spool::simulator {
namespace {

constexpr std::size_t kRangeBytes = std::size_t{1} << 43;
constexpr std::size_t kAlignment = 256;
constexpr std::size_t kMostFilledBytes = 16 << 20;
/// The system allows few mappings, so only blocks from this size on end at an unreadable page.
constexpr std::size_t kLeastGuardedBytes = 16 << 10;

std::size_t round_up(std::size_t bytes, std::size_t unit) { return (bytes + unit - 1) / unit * unit; }

struct Block {
  std::size_t bytes;
  int device;  ///< -1 for pinned memory.
};

using Blocks = std::map<const std::byte*, Block>;

const Block* block_with(const Blocks& blocks, const void* address, std::size_t count = 1) {
  const auto* first = static_cast<const std::byte*>(address);
  auto after = blocks.upper_bound(first);
  if (after == blocks.begin()) return nullptr;
  const auto& [start, block] = *--after;
  return first + count <= start + block.bytes ? &block : nullptr;
}

/// Three ranges in a row: the devices' addresses, their bytes, and where the addresses go that a kernel may not use.
struct Memory {
  Memory();

  /// 0, 1 or 2; or else the address is in none.
  std::size_t range_of(const void* address) const {
    return (std::bit_cast<std::size_t>(address) - std::bit_cast<std::size_t>(base)) / kRangeBytes;
  }

  std::byte* base;
  std::size_t page = getpagesize();
  std::size_t next = page;
  Blocks blocks;
  Blocks pinned;
  std::map<int, std::size_t> used;
  struct sigaction earlier_action{};
};

Memory& memory() {
  static auto& state = *new Memory();
  return state;
}

void explain_fault(int signal, siginfo_t* info, void* /*context*/) {
  constexpr std::array kCauses{"the host touched device memory",
                               "a kernel touched memory that has been freed, or went past the end of a block",
                               "a kernel touched the memory of the host or of another device"};
  if (const std::size_t range = memory().range_of(info->si_addr); range < kCauses.size()) stop("{}", kCauses.at(range));
  sigaction(signal, &memory().earlier_action, nullptr);  // The access is repeated on return.
}

Memory::Memory()
    : base(static_cast<std::byte*>(
          mmap(nullptr, 3 * kRangeBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {
  if (base == MAP_FAILED) stop("cannot reserve addresses for the devices: {}", std::strerror(errno));
  struct sigaction action{};
  action.sa_sigaction = explain_fault;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGSEGV, &action, &earlier_action);
}

/// Gives a block new pages, which hold zeros.
void map_pages(const std::byte* address, std::size_t bytes, int protection) {
  const std::size_t page = memory().page;
  std::byte* first = memory().base + kRangeBytes + (address - memory().base) / page * page;
  constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED;
  if (mmap(first, round_up(bytes, page), protection, kFlags, -1, 0) == MAP_FAILED)
    stop("cannot map {} bytes for a device: {}", bytes, std::strerror(errno));
}

bool is_mapped_by_host(std::int64_t word) {
  constexpr std::int64_t kLowestHeapAddress = std::int64_t{1} << 40;
  constexpr std::int64_t kHighestAddress = std::int64_t{1} << 48;
  unsigned char is_resident = 0;
  return word >= kLowestHeapAddress && word < kHighestAddress &&
         mincore(std::bit_cast<void*>(word / memory().page * memory().page), 1, &is_resident) == 0;
}

}  // namespace

void* allocate_on_device(int device, std::size_t bytes) {
  Memory& state = memory();
  if (bytes > machine().options.memory_bytes() - state.used[device]) return nullptr;
  const std::size_t end = state.next + round_up(bytes, state.page);
  if (end >= kRangeBytes) stop("the devices' addresses are used up");
  std::byte* address = state.base + end - round_up(bytes, kAlignment);
  state.next = end + (bytes >= kLeastGuardedBytes ? state.page : 0);
  map_pages(address, bytes, PROT_READ | PROT_WRITE);
  if (!machine().options.only_counts) std::memset(address + kRangeBytes, 0xFF, std::min(bytes, kMostFilledBytes));
  state.blocks.emplace(address, Block{bytes, device});
  state.used[device] += bytes;
  machine().counts.peak_bytes = std::max<std::int64_t>(machine().counts.peak_bytes, state.used[device]);
  return address;
}

bool free_on_device(void* address) {
  const auto block = memory().blocks.extract(static_cast<std::byte*>(address));
  if (!block) return false;
  map_pages(block.key(), block.mapped().bytes, PROT_NONE);
  memory().used[block.mapped().device] -= block.mapped().bytes;
  return true;
}

std::size_t used_bytes(int device) { return memory().used[device]; }

int device_of(const void* address) {
  const Block* block = block_with(memory().blocks, address);
  return block != nullptr ? block->device : -1;
}

void* allocate_pinned(std::size_t bytes) {
  void* address = std::aligned_alloc(kAlignment, round_up(bytes, kAlignment));
  if (address != nullptr) memory().pinned.emplace(static_cast<std::byte*>(address), Block{bytes, -1});
  return address;
}

bool free_pinned(void* address) {
  if (memory().pinned.erase(static_cast<std::byte*>(address)) == 0) return false;
  std::free(address);
  return true;
}

bool is_pinned(const void* address) { return block_with(memory().pinned, address) != nullptr; }

bool is_device_address(const void* address) { return memory().range_of(address) == 0; }

std::byte* bytes_at(const void* address, std::size_t count, int device) {
  const Block* block = block_with(memory().blocks, address, count);
  if (!is_device_address(address)) stop("{} was given as device memory, but is not", address);
  if (block == nullptr) stop("{} bytes at {} have been freed, or go past the end of a block", count, address);
  if (device >= 0 && block->device != device) stop("device {} was given memory of device {}", device, block->device);
  return const_cast<std::byte*>(static_cast<const std::byte*>(address)) + kRangeBytes;
}

std::int64_t translate_argument(std::int64_t word, int device) {
  const auto forbidden = std::bit_cast<std::int64_t>(memory().base + 2 * kRangeBytes);
  const auto* address = std::bit_cast<const void*>(word);
  if (!is_device_address(address)) return is_mapped_by_host(word) && !is_pinned(address) ? forbidden : word;
  const int owner = device_of(address);
  return owner >= 0 && owner != device ? forbidden : word + static_cast<std::int64_t>(kRangeBytes);
}

}  // namespace spool::simulator
