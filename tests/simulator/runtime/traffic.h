#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "tests/simulator/machine/task.h"

namespace spool::simulator {

/// Works out, from the source and the arguments of one of Spool's kernels, how many bytes it reads and writes. A byte
/// counts once however many threads read it, as it would with a perfect cache.
class Traffic {
 public:
  explicit Traffic(const std::string& source);

  /// The function that the kernel calls, without template arguments: "reduce" or "Pool::average", say.
  const std::string& kind() const { return kind_; }

  /// 0 for a kernel that is not Spool's.
  Bytes bytes(std::span<const std::int64_t> arguments) const;

 private:
  void add_loop_bytes(std::span<const std::int64_t> arguments, Bytes& total) const;
  void add_pool_bytes(std::span<const std::int64_t> arguments, Bytes& total) const;
  std::int64_t fixed_kernel_bytes(std::span<const std::int64_t> arguments) const;

  std::string kind_;
  int element_bytes_ = 0;  ///< Of the first template argument, if that is a type.
  int width_ = 1;

  // For a kernel that takes LoopArguments.
  int rank_ = 0;
  std::vector<int> access_bytes_;  ///< By operand; 0 for a literal.
  bool is_batch_ = false;
};

}  // namespace spool::simulator
