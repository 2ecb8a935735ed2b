#pragma once

#include <optional>
#include <span>
#include <vector>

#include "src/compile/graph/graph.h"

namespace spool::graph {

/// How a list of instructions uses one buffer. A position appears once for each operand, in rising order.
struct Uses {
  SmallVector<int> reads;
  SmallVector<int> writes;
  int64_t begin = 0;  ///< The offsets that are touched.
  int64_t end = 0;

  bool empty() const { return reads.empty() && writes.empty(); }
  int first_write() const { return writes.empty() ? -1 : writes.front(); }
  int last() const { return std::max(reads.empty() ? -1 : reads.back(), writes.empty() ? -1 : writes.back()); }
};

/// Who writes and who reads each buffer, in a list of instructions as it was when this was made. Ranges of positions
/// include their start and not their end.
class DefUse {
 public:
  DefUse(const Graph& graph, std::span<const Instruction> list);
  explicit DefUse(const Graph& graph) : DefUse(graph, graph.instructions) {}

  /// A buffer that has been added since has no uses.
  const Uses& operator[](int buffer) const { return buffer < std::ssize(uses_) ? uses_[buffer] : none_; }
  const Uses& operator[](const View& view) const { return (*this)[buffer_of(view)]; }

  /// Whether it is in a buffer that the plan makes, with a single write.
  bool is_single_result(const View& view) const;

  /// The position of the instruction that makes such a result, if that writes exactly this view.
  std::optional<int> definition(const View& view) const;

  /// The same for a temporary that is read just once, so that it disappears with its reader.
  std::optional<int> private_definition(const View& view) const;

  /// Whether it is absent, a literal, a constant, or a weight that no instruction writes.
  bool is_constant(const View& view) const;

  /// How often its buffer has been written before a position. Equal views of equal version hold equal values.
  int version(const View& view, int position) const;

  bool is_written(const View& view, int from, int to) const { return version(view, from) != version(view, to); }
  bool is_used(const View& view, int from, int to) const;

 protected:
  const Graph& graph_;
  std::span<const Instruction> list_;

 private:
  std::vector<Uses> uses_;
  Uses none_;
};

/// A graph's instructions as a pass sees them. Its edits take effect together, in `commit`, so that positions and uses
/// stay valid until then.
class Rewriter : public DefUse {
 public:
  explicit Rewriter(Graph& graph) : DefUse(graph), editable_(graph), edits_(graph.instructions.size()) {}

  Graph& graph() const { return editable_; }
  int size() const { return static_cast<int>(list_.size()); }
  const Instruction& at(int position) const { return list_[position]; }

  /// The kernel at a position, if there is a position, and the kernel is of this kind and has not been replaced.
  template <class Kind>
  const Kind* match(std::optional<int> position) const {
    return position && !is_replaced(*position) ? at(*position).kernel.as<Kind>() : nullptr;
  }

  bool is_replaced(int position) const { return edits_[position].has_value(); }

  /// Drops an instruction, and gives the list of those that take its place.
  Instructions& remove(int position) { return edits_[position] ? *edits_[position] : edits_[position].emplace(); }

  /// Adds a kernel to those that take the place of an instruction.
  void emit(int position, ir::Kernel kernel) { remove(position).push_back(at(position).with(std::move(kernel))); }

  /// A dense temporary on the device of an instruction.
  View temporary(int position, DType dtype, const Shape& shape) {
    return editable_.add_temporary(at(position).device, dtype, shape);
  }

  /// Nothing may be asked of this afterwards.
  void commit();

 private:
  Graph& editable_;
  std::vector<std::optional<Instructions>> edits_;
};

}  // namespace spool::graph
