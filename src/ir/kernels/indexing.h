#pragma once

#include "src/ir/fields.h"
#include "src/ir/reducer.h"

// The kernels that go by the positions of elements.

namespace spool::ir {

/// Fills an i64 vector with 0, 1, 2, ...
struct Iota {
  View out;

  void list(Fields& fields) { fields.writes(out); }
};

/// Fills f32 or f64 with uniform numbers in [0, 1), or i64 with 63 random bits; see philox.h.
struct Random {
  View seed;  ///< A literal or a single i64 element, as is the offset.
  View offset;
  View out;

  void list(Fields& fields) {
    fields.reads(seed, offset);
    fields.writes(out);
  }
};

/// `values[..., i, ...] = table[..., index[..., i, ...], ...]` along an axis. All may have any strides.
struct Gather {
  View table;
  int axis;
  View index;
  View values;

  void list(Fields& fields) {
    fields.settings(axis);
    fields.reads(table, index);
    fields.writes(values);
  }
};

/// The transpose of a gather: folds `values` into `table`, which is f32, f64 or i64.
struct Scatter {
  View table;
  int axis;
  View index;
  View values;
  Reducer reducer = Reducer::sum;
  bool overwrites = false;  ///< In order, and in any dtype. Only for a back end that scatters cheaply.

  void list(Fields& fields) {
    fields.settings(axis, reducer, overwrites);
    fields.updates(table);
    fields.reads(index, values);
  }
};

/// Running sums along the middle axis of dense [outer, length, inner] views, both f32, f64 or i64.
struct Scan {
  View input;
  View output;

  void list(Fields& fields) {
    fields.reads(input);
    fields.writes(output);
  }
};

/// For each row of the dense matrix `keys`, of f32, f64 or i64: the first positions in sorted order, as many as the i64
/// matrix `order` has columns. Equal keys keep their order, and NaN is the largest.
struct Sort {
  View keys;
  bool descending;
  View order;

  void list(Fields& fields) {
    fields.settings(descending);
    fields.reads(keys);
    fields.writes(order);
  }
};

}  // namespace spool::ir
