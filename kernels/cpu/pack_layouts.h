#pragma once

#include <cstdint>

namespace spool::cpu {

/// The numbers by which a PackCache knows Spool's own layouts. A layout with variants adds a multiple of the last one.
/// The numbers of oneDNN's layouts are hashes of their descriptions.
enum PackLayout : std::uint8_t {
  kPanels,       ///< For a matmul.
  kColumnSums,   ///< For a matmul of integers.
  kSlicePanels,  ///< For a recurrent layer. Its variant is the number of slices.

  // For a direct convolution, and for its two ways of computing the gradient for the input.
  kTapPanels,
  kFlippedPanels,
  kScatterPanels,

  kByTap,  ///< For a depthwise convolution.

  // The input of Winograd's transform, and its results for tiles of two sizes.
  kFilters,
  kWinograd2,
  kWinograd4,

  kLineWinograd,

  kPackLayouts,
};

}  // namespace spool::cpu
