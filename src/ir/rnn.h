#pragma once

#include <cstdint>
#include <span>

#include "src/ir/cell.h"

// A recurrent layer as one call of a vendor's library, which projects the inputs and keeps what its gradient needs in a
// form of its own.

namespace spool {

/// The positions of a recurrent layer's inputs. From `kFirstWeight`, each direction has the weights for the input and
/// for the state, then their biases.
enum RnnInput : std::uint8_t { kSequence, kInitialHidden, kInitialCell, kLengths, kFirstWeight };
inline constexpr int kWeightsPerDirection = 4;

struct RnnSizes {
  Cell kind;
  DType dtype;
  bool has_biases;
  bool trains;  ///< Whether a backward pass may follow.
  std::int32_t directions;
  std::int64_t time;
  std::int64_t batch;
  std::int64_t features;
  std::int64_t hidden;
};

/// A layer, and the back end's way to run it.
struct WholeLayer {
  RnnSizes sizes;
  int algorithm;
  std::int64_t reserve_bytes;
};

struct LayerResults {
  View output;       ///< [time, batch, directions * hidden].
  View last_hidden;  ///< [directions, batch, hidden].
  View last_cell;    ///< The same; LSTM only.
};

/// The operands of both passes. Absent initial states and absent `given` gradients are zeros.
struct LayerCall {
  std::span<const View> inputs;  ///< By RnnInput, without lengths.
  LayerResults results;          ///< The backward pass reads only the output.
  View reserve;                  ///< Bytes from the forward pass for the backward pass, which leaves them as they are.

  // Backward only.
  LayerResults given = {};
  std::span<const View> gradients = {};  ///< One for each input; absent where it is not wanted.
};

}  // namespace spool
