#pragma once

#include <array>
#include <cstddef>

// Winograd's minimal filtering F(m, 3) (Lavin and Gray, "Fast algorithms for convolutional neural networks"): in one
// dimension, m outputs of a 3-tap filter g over m + 2 inputs d are `kOutput · ((kFilter · g) * (kInput · d))`.

namespace spool::cpu {

template <std::size_t kRows, std::size_t kColumns>
using Coefficients = std::array<std::array<float, kColumns>, kRows>;

template <std::size_t kRows, std::size_t kColumns>
constexpr Coefficients<kColumns, kRows> transposed(const Coefficients<kRows, kColumns>& matrix) {
  Coefficients<kColumns, kRows> result{};
  for (std::size_t row = 0; row < kRows; ++row) {
    for (std::size_t column = 0; column < kColumns; ++column) result[column][row] = matrix[row][column];
  }
  return result;
}

template <int kTile>
struct WinogradMatrices;

/// From the points 0, 1, -1 and infinity.
template <>
struct WinogradMatrices<2> {
  static constexpr Coefficients<4, 4> kInput{{{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, 1, 0, -1}}};
  static constexpr Coefficients<4, 3> kFilter{{{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}}};
  static constexpr Coefficients<2, 4> kOutput{{{1, 1, 1, 0}, {0, 1, -1, -1}}};
};

/// From the points 0, 1, -1, 2, -2 and infinity.
template <>
struct WinogradMatrices<4> {
  static constexpr Coefficients<6, 6> kInput{{{4, 0, -5, 0, 1, 0},
                                              {0, -4, -4, 1, 1, 0},
                                              {0, 4, -4, -1, 1, 0},
                                              {0, -2, -1, 2, 1, 0},
                                              {0, 2, -1, -2, 1, 0},
                                              {0, 4, 0, -5, 0, 1}}};
  static constexpr Coefficients<6, 3> kFilter{{{1.F / 4, 0, 0},
                                               {-1.F / 6, -1.F / 6, -1.F / 6},
                                               {-1.F / 6, 1.F / 6, -1.F / 6},
                                               {1.F / 24, 1.F / 12, 1.F / 6},
                                               {1.F / 24, -1.F / 12, 1.F / 6},
                                               {0, 0, 1}}};
  static constexpr Coefficients<4, 6> kOutput{
      {{1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 0}, {0, 1, 1, 4, 4, 0}, {0, 1, -1, 8, -8, 1}}};
};

}  // namespace spool::cpu
