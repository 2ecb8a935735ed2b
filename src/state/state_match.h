#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "spool/state.h"

namespace spool {

/// For each entry of `expected`, the tensor of that name in `given`. Entries that are one tensor need only one of their
/// names. Throws in the name of `op`, with a list of every name that is missing, unexpected or of another shape or
/// kind.
std::vector<Tensor> match_state(std::string_view op, const StateDict& expected, const StateDict& given);

/// Whether every element is the same number in that dtype.
bool converts_exactly(const Tensor& value, DType dtype);

/// Stored values on their way into tensors, which are written all or not at all.
class PendingWrites {
 public:
  explicit PendingWrites(std::string_view op) : op_(op) {}

  /// Matches the two as `match_state` does. Also throws if a target cannot be written, or shares memory with another,
  /// now or from an earlier call, that is to get other values.
  void add(const StateDict& targets, const StateDict& given);
  void commit() const;

 private:
  struct Write {
    std::string name;
    Tensor target;
    Tensor value;
  };

  static std::string conflict_among(const std::vector<const Write*>& writes);

  std::string_view op_;
  std::vector<Write> writes_;
};

/// One `add` and `commit`.
void copy_state(std::string_view op, const StateDict& targets, const StateDict& given);

/// If `load` throws, runs what it has added to the list, last first, and rethrows.
void all_or_nothing(const std::function<void(detail::Undo&)>& load);

}  // namespace spool
