#pragma once

// A thread takes several neighbouring elements at once, its lanes, and moves them in accesses of up to 16 bytes.

#include "kernels/cuda/device/prelude.cuh"

namespace spool::cuda {

/// The widest access that divides a size.
constexpr int alignment_for(int bytes) { return (bytes | 16) & -(bytes | 16); }

template <class T, int kCount>
struct alignas(alignment_for(sizeof(T) * kCount)) Lanes {
  T& operator[](int lane) { return lanes[lane]; }
  const T& operator[](int lane) const { return lanes[lane]; }

  T lanes[kCount];
};

/// Elements as they lie in memory. Small ones are held in words, so that they neither take a register each, nor make
/// the compiler split an access.
template <class Stored, int kCount, bool kIsInWords = (sizeof(Stored) < 4 && sizeof(Stored) * kCount >= 4)>
struct Packet {
  Lanes<Stored, kCount> memory;
};

template <class Stored, int kCount>
struct Packet<Stored, kCount, true> {
  Lanes<unsigned, sizeof(Stored) * kCount / 4> memory;
};

template <int kWidth, class T>
__forceinline__ Lanes<T, kWidth> in_all_lanes(T value) {
  Lanes<T, kWidth> values;
#pragma unroll
  for (int lane = 0; lane < kWidth; ++lane) values[lane] = value;
  return values;
}

/// A packet of one element goes to all lanes.
template <class T, int kWidth, class Stored, int kCount>
__forceinline__ Lanes<T, kWidth> unpacked(const Packet<Stored, kCount>& packet) {
  Lanes<T, kWidth> values;
#pragma unroll
  for (int lane = 0; lane < kWidth; ++lane) {
    if constexpr (kIsSame<decltype(packet.memory), Lanes<Stored, kCount>>) {
      values[lane] = convert<T>(packet.memory[lane % kCount]);
    } else {
      constexpr int kInWord = 4 / sizeof(Stored);
      values[lane] = convert<T>(bits_as<Stored>(packet.memory[lane / kInWord] >> lane % kInWord * 8 * sizeof(Stored)));
    }
  }
  return values;
}

/// The first lanes, converted.
template <class Stored, int kCount, class T, int kWidth>
__forceinline__ Packet<Stored, kCount> packed(const Lanes<T, kWidth>& values) {
#ifdef SPOOL_CONVERTS_PAIRS
  if constexpr (kIsSame<T, float> && (kIsSame<Stored, BFloat16> || kIsSame<Stored, Float16>) && kCount > 1) {
    Packet<Stored, kCount> packet;
#pragma unroll
    for (int lane = 0; lane < kCount; lane += 2)
      packet.memory[lane / 2] = convert_pair<Stored>(values[lane], values[lane + 1]);
    return packet;
  }
#endif
  Lanes<Stored, kCount> elements;
#pragma unroll
  for (int lane = 0; lane < kCount; ++lane) elements[lane] = convert<Stored>(values[lane]);
  return bits_as<Packet<Stored, kCount>>(elements);
}

/// What would be read after the values had been stored.
template <class Stored, class T, int kWidth>
__forceinline__ Lanes<T, kWidth> as_stored(const Lanes<T, kWidth>& values) {
  return unpacked<T, kWidth>(packed<Stored, kWidth>(values));
}

}  // namespace spool::cuda
