#pragma once

#include <array>
#include <span>
#include <vector>

#include "src/compile/graph/graph.h"

namespace spool::graph {

/// For each stream, a position in the graph, or -1.
using StreamPositions = std::array<int, CapturedTask::kStreams>;

/// Which instructions are launched together as a captured graph, and on which of its streams. It goes by the flow of
/// data alone, and the memory is planned afterwards so as not to add to that.
struct Schedule {
  /// Instructions that are all captured on one device, or else none of them.
  struct Part {
    int begin;
    int end;
    bool is_captured;
  };

  explicit Schedule(const Instructions& instructions);

  bool has_captures() const { return parts.size() > 1 || (!parts.empty() && parts[0].is_captured); }

  std::vector<Part> parts;
  std::vector<int> streams;  ///< By instruction.

  /// By instruction: the latest position on each stream that is done when it is.
  std::vector<StreamPositions> follows;
};

/// The memory that a kernel uses, at virtual or at real addresses.
class Footprint {
 public:
  explicit Footprint(const ir::Kernel& kernel, std::span<const std::byte> workspace = {});

  /// Whether one of the two writes what the other uses.
  bool conflicts_with(const Footprint& other) const;

 private:
  struct Range {
    const std::byte* begin;
    const std::byte* end;
    bool written;
  };

  std::vector<Range> ranges_;
};

/// For the last of some kernels, the latest earlier one on each stream that it conflicts with.
StreamPositions dependencies_of_last(std::span<const Footprint> kernels, std::span<const int> streams);

}  // namespace spool::graph
