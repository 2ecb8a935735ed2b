#pragma once

#include <cstdint>

#include "src/ir/fields.h"
#include "src/ir/reducer.h"

// The kernels that move memory, and are the same code on every back end.

namespace spool {
class Backend;
class Communicator;
}  // namespace spool

namespace spool::ir {

/// Copies from another device. The destination is dense.
struct Transfer {
  Backend* from;
  View source;
  View destination;

  void list(Fields& fields) {
    fields.settings(from);
    fields.reads(source);
    fields.writes(destination);
  }
};

/// Copies between `part` and the same layout within `whole`, at a place that is known only at run time.
struct DynamicSlice {
  bool stores;  ///< From `part` to `whole`.
  View whole;   ///< Bytes.
  View offset;  ///< A literal, in bytes.
  View part;

  void list(Fields& fields) {
    fields.settings(stores);
    stores ? fields.updates(whole) : fields.reads(whole);
    fields.reads(offset);
    stores ? fields.reads(part) : fields.writes(part);
  }
};

/// Work that all ranks of a job do together, on dense memory. Collectives are never dropped, and keep their order.
struct Collective {
  enum class Action : std::uint8_t {
    all_reduce,
    all_gather,  ///< From the first operand into the second.
    broadcast,
    start_sum,     ///< The sum goes on beside other kernels, which must not touch its operand until it is finished.
    advance_sums,  ///< Lets those that are under way make progress.
    finish_sums,
  };

  struct Settings {
    Action action;
    Reducer reducer = Reducer::sum;
    bool is_mean = false;  ///< This and the dtype are what the user asked for, on which the ranks must agree.
    DType dtype = DType::f32;
    std::int32_t root = 0;
  };

  Communicator* communicator;
  Settings settings;
  Views operands;

  void list(Fields& fields) {
    fields.settings(settings);
    fields.updates(operands);
  }
};

}  // namespace spool::ir
