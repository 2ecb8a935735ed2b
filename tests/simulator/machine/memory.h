#pragma once

#include <cstddef>
#include <cstdint>

// The host can never read a device address. The bytes lie at another one, which only the simulator uses. Addresses are
// not used twice, so any access to freed memory stops the process.

namespace spool::simulator {

/// Null if the device's memory is full. The block starts as NaN, up to its first 16 MiB.
void* allocate_on_device(int device, std::size_t bytes);
/// False unless the address is that of a block.
bool free_on_device(void* address);
std::size_t used_bytes(int device);
/// -1 if the address is in no block.
int device_of(const void* address);

void* allocate_pinned(std::size_t bytes);
bool free_pinned(void* address);
bool is_pinned(const void* address);

/// Whether the address is in the range that devices use, allocated or not.
bool is_device_address(const void* address);

/// Where the bytes at a device address really are. Stops the process unless they are all in one block, on `device` if
/// that is not -1.
std::byte* bytes_at(const void* address, std::size_t count, int device = -1);

/// A word of a kernel's arguments as the kernel must see it. An address that the device may use leads to its bytes, one
/// that it may not use faults, and any other number stays as it is.
std::int64_t translate_argument(std::int64_t word, int device);

}  // namespace spool::simulator
