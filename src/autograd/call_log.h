#pragma once

#include <cstdint>
#include <memory>
#include <unordered_set>

#include "src/dispatch/op.h"

namespace spool {

/// Remembers the ops of a function's first run well enough to tell whether one in its second run has the same
/// settings, scalars and tensors from outside. It keeps no activation alive.
class CallLog {
 public:
  /// A digest of the op, its settings, its plain scalars, and the shapes and dtypes of its inputs.
  static std::uint64_t signature_of(const Call& call);

  /// Storages of an epoch before `start` come from outside the function.
  void add(const Call& call, std::uint64_t signature, std::uint64_t start);

  bool has(std::uint64_t signature) const { return signatures_.contains(signature); }

  /// Whether such an op read the same elements at that position, which have not been written since.
  bool has_read(std::uint64_t signature, int position, const Tensor& input) const;

  const std::unordered_set<std::shared_ptr<Storage>>& outside_storages() const { return outside_storages_; }

 private:
  std::unordered_set<std::uint64_t> signatures_;
  std::unordered_set<std::uint64_t> reads_;
  std::unordered_set<std::shared_ptr<Storage>> outside_storages_;  ///< Held, so that no other gets their addresses.
};

/// Whether an op's operand is a tensor, and not a number or left out.
inline bool has_storage(const Tensor& operand) { return operand.defined() && !is_literal(operand); }

}  // namespace spool
