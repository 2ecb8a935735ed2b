#pragma once

#include <cstdint>

#include "src/dispatch/op.h"

// The kernel rules of the recurrent op. Its inputs go by `ir::RnnInput`, with a mask of the active steps, which is
// [time, batch, 1], in place of the lengths.

namespace spool {

/// The last three are kept for the gradient: the stepwise algorithm has cells and activations, which are
/// [directions, time, batch, ...], and any other has a reserve.
enum RnnOutput : std::uint8_t { kRnnOutput, kLastHidden, kLastCell, kCells, kActivations, kReserve, kRnnOutputs };

/// The attributes are an `ir::RnnAlgorithm`.
void emit_rnn(const Launch& launch);

struct RnnGradSettings {
  ir::RnnAlgorithm algorithm;
  std::uint64_t wanted;  ///< A bit for each input.
};

/// Its inputs are the op's inputs and outputs, then the gradients for the first three outputs. It has an output for
/// each of the op's inputs that is wanted, and always one for the sequence.
void emit_rnn_grad(const Launch& launch);

}  // namespace spool
