#pragma once

#include <cstdint>

namespace spool::cpu {

/// The numbers by which a PackCache knows Spool's own layouts. Those of oneDNN are hashes of their descriptions.
enum PackLayout : std::uint8_t {
  kConverted,  ///< Row-major, in a dtype that the libraries take.
  kPanels,
  kFilters,                   ///< The input of Winograd's transform, and then the same flipped.
  kWinograd2 = kFilters + 2,  ///< Its result for tiles of 2 by 2, and then flipped.
  kWinograd4 = kWinograd2 + 2,
};

}  // namespace spool::cpu
