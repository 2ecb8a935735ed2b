#pragma once

#include "src/ir/fields.h"

// Attention that never stores all its scores. All operands have the same leading axes, along which the inputs may
// repeat. Inputs may have any strides; the last axis of a result is contiguous. The bias and the statistics are f32,
// and so is the rest, unless the back end's traits allow one 16-bit dtype for it.

namespace spool::ir {

struct AttentionSettings {
  double scale;
  double dropout;  ///< The probability with which a weight is dropped.
  bool is_causal;
};

/// What both passes work on.
struct AttentionOperands {
  AttentionSettings settings;
  View query;  ///< [..., queries, features].
  View key;    ///< [..., keys, features].
  View value;  ///< [..., keys, values].
  View bias;   ///< [..., queries, keys]: added to the scores. Where it is -inf, the key is hidden. Optional.

  /// With dropout: those of a `Random` kernel that fills [..., queries, keys]. A weight is kept if its number is at
  /// least the probability.
  View seed;
  View offset;

  View out;  ///< [..., queries, values].

  /// [..., 2, queries]: each query's largest score, or a bound on it, and the inverse of its sum of exponentials after
  /// subtracting that.
  View statistics;

  void list_inputs(Fields& fields) {
    fields.settings(settings.scale, settings.dropout, settings.is_causal);
    fields.reads(query, key, value, bias, seed, offset);
  }
};

struct Attention : AttentionOperands {
  void list(Fields& fields) {
    list_inputs(fields);
    fields.writes(out, statistics);
  }
};

struct AttentionGrad : AttentionOperands {
  View out_grad;
  View query_grad;
  View key_grad;
  View value_grad;

  void list(Fields& fields) {
    list_inputs(fields);
    fields.reads(out, statistics, out_grad);
    fields.writes(query_grad, key_grad, value_grad);
  }
};

}  // namespace spool::ir
