#pragma once

// Philox4x32-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3"). A tensor's memory is filled 16 bytes
// at a time, each block from its own counter, so the numbers do not depend on who computes which block.
// This header is also compiled by NVRTC, so it includes nothing.

namespace spool {

struct PhiloxBlock {
  unsigned word[4];
};

constexpr PhiloxBlock philox(unsigned long long seed, unsigned long long counter) {
  auto key_low = static_cast<unsigned>(seed);
  auto key_high = static_cast<unsigned>(seed >> 32);
  auto a = static_cast<unsigned>(counter);
  auto b = static_cast<unsigned>(counter >> 32);
  unsigned c = 0;
  unsigned d = 0;
  for (int round = 0; round < 10; ++round) {
    const unsigned long long first = 0xD2511F53ULL * a;
    const unsigned long long second = 0xCD9E8D57ULL * c;
    a = static_cast<unsigned>(second >> 32) ^ b ^ key_low;
    b = static_cast<unsigned>(second);
    c = static_cast<unsigned>(first >> 32) ^ d ^ key_high;
    d = static_cast<unsigned>(first);
    key_low += 0x9E3779B9U;
    key_high += 0xBB67AE85U;
  }
  return {{a, b, c, d}};
}

/// The `index`th element that a block gives: a float or a double in [0, 1), or 63 random bits.
template <class T>
constexpr T random_element(const PhiloxBlock& block, int index) {
  if constexpr (sizeof(T) == 4) {
    return static_cast<float>(static_cast<int>(block.word[index] >> 8)) * 0x1p-24F;
  } else {
    const unsigned long long high = block.word[2 * index];
    const auto bits = static_cast<long long>((high << 32 | block.word[2 * index + 1]) >> 1);
    constexpr bool kIsReal = static_cast<T>(0.5) != 0;
    return kIsReal ? static_cast<T>(static_cast<double>(bits >> 10) * 0x1p-53) : static_cast<T>(bits);
  }
}

}  // namespace spool
