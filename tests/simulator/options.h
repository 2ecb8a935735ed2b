#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

// What spool-simulate tells the processes under it.

namespace spool::simulator {

struct Chip {
  std::string_view key;  ///< As `--chip` takes it.
  std::string_view name;
  int architecture;  ///< 90 for sm_90.
  int multiprocessors;
  int shared_bytes;  ///< The most that a block may ask for.
  int blocks_per_multiprocessor;
  int threads_per_multiprocessor;
  std::int64_t memory_mib;

  constexpr int reserved_shared_bytes() const { return architecture >= 80 ? 1024 : 0; }
};

inline constexpr std::array kChips{
    Chip{"h100", "NVIDIA H100", 90, 132, 232448, 32, 2048, 81079},
    Chip{"a100", "NVIDIA A100", 80, 108, 166912, 32, 2048, 40960},
    Chip{"rtx4090", "NVIDIA GeForce RTX 4090", 89, 128, 101376, 24, 1536, 24564},
    Chip{"rtx5090", "NVIDIA GeForce RTX 5090", 120, 170, 101376, 24, 1536, 32607},
    Chip{"t4", "Tesla T4", 75, 40, 65536, 16, 1024, 15360},
    Chip{"v100", "Tesla V100", 70, 80, 98304, 32, 2048, 16384},
};

/// The parts that can be made to go wrong. The first four give wrong numbers. `tuning` does so for every convolution
/// engine and RNN algorithm but the first, and the last two refuse their work.
inline constexpr std::array kDefects{"kernel", "matmul", "convolution", "attention",
                                     "rnn",    "tuning", "epilogue",    "capture"};

struct Options {
  static constexpr const char* kVariable = "SPOOL_SIMULATOR";  ///< Holds them as JSON.

  std::string chip_key{kChips[0].key};
  int devices = 1;
  std::int64_t memory_mib = 0;  ///< 0 for the chip's own.
  bool only_counts = false;
  std::string defect;
  std::string report;  ///< The file to which each process appends its counts.

  const Chip& chip() const { return *std::ranges::find(kChips, chip_key, &Chip::key); }
  std::size_t memory_bytes() const { return (memory_mib > 0 ? memory_mib : chip().memory_mib) << 20; }
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Options, chip_key, devices, memory_mib, only_counts, defect, report)

}  // namespace spool::simulator
