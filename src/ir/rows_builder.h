#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "src/ir/kernel.h"

namespace spool::ir {

/// The size of a stage's first axis.
int64_t stage_extent(const Kernel& stage);

/// Whether an operand of a stage, absent or not, goes along that axis. The others are the same for all rows.
bool has_rows(const Kernel& stage, const View& operand);

/// Gathers kernels into one `Rows`, as far as that is right and pays. Their addresses may be real or virtual.
class RowsBuilder {
 public:
  /// Below this size, tensors stay in cache from one kernel to the next anyway.
  static constexpr std::size_t kFewestBytes = std::size_t{128} << 10;

  /// Makes the kernel the next stage, if it can be one. After the first, it has to share rows with an earlier stage.
  bool add(const Kernel& kernel);

  int size() const { return static_cast<int>(stages_.size()); }
  Rows finish();

 private:
  /// The memory of one operand.
  struct Region {
    const std::byte* begin;
    int64_t span;
    int64_t extent;  ///< Of its first axis; 0 without rows.
    int64_t stride;  ///< Along that, in bytes.
    bool is_written;

    int64_t row_bytes(int64_t count) const { return extent / count * stride; }
    bool overlaps(const Region& other) const { return begin < other.begin + other.span && other.begin < begin + span; }
    bool keeps_in_step(const Region& other, int64_t count) const;
  };

  static std::vector<Region> regions_of(const Kernel& stage);
  bool is_connected(const Kernel& stage, const std::vector<Region>& regions) const;

  std::vector<Kernel> stages_;
  std::vector<Region> regions_;
  int64_t count_ = 0;
  bool has_weight_ = false;
};

}  // namespace spool::ir
