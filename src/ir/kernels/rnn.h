#pragma once

#include <cstdint>

#include "src/ir/cell.h"
#include "src/ir/fields.h"

// The kernels of a recurrent layer. Either a vendor's library runs the whole layer, or it becomes matmuls over the
// whole sequence and a kernel for just what has to go step by step.

namespace spool::ir {

/// The steps of one layer in one direction, whose inputs are already projected onto the gates. G is the gate count.
struct RnnSteps {
  Cell kind = Cell::tanh;
  bool reverse = false;

  View projected = {};       ///< [time, batch, G * hidden], with every bias but a GRU's recurrent one.
  View weight = {};          ///< [G * hidden, hidden].
  View bias = {};            ///< [G * hidden]: a GRU's recurrent bias. Optional.
  View active = {};          ///< [time, batch, 1] booleans: where false, the state passes through. Optional.
  View initial_hidden = {};  ///< [batch, hidden].
  View initial_cell = {};    ///< [batch, hidden]; LSTM only.

  View hidden = {};       ///< [time, batch, hidden], whose rows may lie apart.
  View cell = {};         ///< [time, batch, hidden]; LSTM only.
  View activations = {};  ///< [time, batch, activation_count * hidden], for the gradient. Optional.

  void list(Fields& fields) {
    fields.settings(kind, reverse);
    fields.reads(projected, weight, bias, active, initial_hidden, initial_cell);
    fields.writes(hidden, cell, activations);
  }
};

struct RnnStepsGrad {
  RnnSteps steps;  ///< Without the projected inputs and the bias.

  // The gradients that are given. Each is optional.
  View hidden = {};       ///< [time, batch, hidden].
  View last_hidden = {};  ///< [batch, hidden].
  View last_cell = {};

  View from_input = {};  ///< [time, batch, G * hidden]: for the input's share of the gates.
  View from_state = {};  ///< The same for the state's share; GRU only, since otherwise the two are equal.
  View initial_hidden = {};
  View initial_cell = {};

  const View& state_share() const { return from_state.present() ? from_state : from_input; }

  void list(Fields& fields) {
    fields.settings(steps.kind, steps.reverse);
    fields.reads(steps.weight, steps.active, steps.initial_hidden, steps.initial_cell, steps.hidden, steps.cell,
                 steps.activations, hidden, last_hidden, last_cell);
    fields.writes(from_input, from_state, initial_hidden, initial_cell);
  }
};

/// The positions of a recurrent layer's inputs. From `kFirstWeight`, each direction of each layer has the weights
/// for the input and for the state, then their biases.
enum RnnInput : std::uint8_t { kSequence, kInitialHidden, kInitialCell, kLengths, kFirstWeight };
inline constexpr int kWeightsPerDirection = 4;

struct RnnSizes {
  Cell kind;
  DType dtype;
  bool has_biases;
  bool trains;  ///< Whether a backward pass may follow.
  std::int16_t directions;
  std::uint8_t layers;  ///< Stacked on each other. The stepwise algorithm takes only one.
  bool has_lengths;
  std::int64_t time;
  std::int64_t batch;
  std::int64_t features;
  std::int64_t hidden;

  /// How many states there are, and sets of weights: one for each direction of each layer.
  int passes() const { return layers * directions; }
  std::int64_t features_of(int pass) const { return pass < directions ? features : directions * hidden; }
};

/// A layer, and the way in which it is run.
struct RnnAlgorithm {
  static constexpr std::int64_t kStepwise = -1;

  RnnSizes sizes;
  std::int64_t number = kStepwise;  ///< Any other is a back end's own.
  std::int64_t reserve_bytes = 0;
};

struct RnnResults {
  View output;       ///< [time, batch, directions * hidden].
  View last_hidden;  ///< [layers * directions, batch, hidden].
  View last_cell;    ///< The same; LSTM only.
};

/// Either pass of whole layers, by an algorithm that the back end has chosen. Absent initial states and absent `given`
/// gradients are zeros. With lengths, the results for steps past a sequence's end are unspecified, and the host waits
/// for the device. Two of these must not run side by side.
struct RnnLayer {
  RnnAlgorithm algorithm;
  Views inputs;        ///< By RnnInput. For the lengths, it has the `active` of RnnSteps.
  RnnResults results;  ///< The backward pass reads only the output.
  View reserve;        ///< Bytes from the forward pass for the backward pass, which leaves them as they are.

  // Backward only.
  RnnResults given = {};
  Views gradients = {};  ///< One for each input; absent where it is not wanted.

  void list(Fields& fields) {
    fields.settings(algorithm);
    fields.reads(inputs);
    if (gradients.empty()) return fields.writes(results.output, results.last_hidden, results.last_cell, reserve);
    fields.reads(results.output, reserve, given.output, given.last_hidden, given.last_cell);
    fields.writes(gradients);
  }
};

}  // namespace spool::ir
