#include <algorithm>
#include <iterator>
#include <optional>
#include <unordered_map>
#include <utility>

#include "src/compile/passes/passes.h"

// Looking up rows is a product with a matrix L of zeros and ones, so it can be regrouped with the products around it:
//   (L · table) · W = L · (table · W)      the forward pass
//   G' · (L · table) = (L' · G)' · table   the weight's gradient
//   L' · (G · W) = (L' · G) · W            the table's gradient
// With many more lookups than rows, the products on the right are that much smaller.

namespace spool::graph {
namespace {

using Kind = Instruction::Kind;

class Regrouper {
 public:
  explicit Regrouper(Graph& graph)
      : graph_(graph), list_(graph.instructions), usage_(graph.usage()), writes_(graph.buffers.size()) {
    for (int position = 0; position < std::ssize(list_); ++position) {
      list_[position].for_each_view([&](const View& view, bool written) {
        if (written) writes_[buffer_of(view)].push_back(position);
      });
    }
  }

  void run() {
    // The table's gradient is computed before the weight's, so taking it first lets both share one L' · G.
    for (int position = 0; position < std::ssize(list_); ++position) {
      if (is_lookup(list_[position], Kind::scatter) && list_[position].reducer == Reducer::sum)
        regroup_scatter(position);
    }
    for (int position = 0; position < std::ssize(list_); ++position) {
      if (list_[position].kind == Kind::matmul && !replacements_.contains(position)) regroup_product(position);
    }
    std::vector<Instruction> result;
    for (int position = 0; position < std::ssize(list_); ++position) {
      const auto found = replacements_.find(position);
      if (found == replacements_.end()) result.push_back(std::move(list_[position]));
      if (found != replacements_.end()) std::ranges::move(found->second, std::back_inserter(result));
    }
    list_ = std::move(result);
  }

 private:
  struct RowSums {
    View values;
    View index;
    View sums;
    int position;
  };

  /// Whether it moves whole rows, many more than its table has, by indices that are in range. A GPU multiplies faster
  /// than it scatters.
  static bool is_lookup(const Instruction& instruction, Kind kind) {
    if (instruction.kind != kind || instruction.axis != 0 || instruction.checks_data ||
        backend_of(instruction.device).prefers_replay())
      return false;
    const View& table = instruction.inputs[0];
    const View& index = instruction.inputs[1];
    return table.shape.size() == 2 && table.dtype == arithmetic_type(table.dtype) && index.strides[1] == 0 &&
           table.shape[0] > 0 && index.shape[0] >= 4 * table.shape[0];
  }

  bool is_unchanged(const View& view, int from, int to) const {
    const std::vector<int>& writes = writes_[buffer_of(view)];
    const auto next = std::ranges::lower_bound(writes, from);
    return next == writes.end() || *next >= to;
  }

  /// The position of the only instruction that writes the view's buffer, if it writes exactly this view.
  std::optional<int> writer_of(const View& view) const {
    const Usage& usage = usage_[buffer_of(view)];
    const bool is_result = graph_.info(view).role != BufferInfo::Role::outside && usage.writes == 1;
    return is_result && is_same(list_[usage.first_write].outputs[0], view) ? std::optional(usage.first_write)
                                                                           : std::nullopt;
  }

  View temporary(const Instruction& like, const Shape& shape) {
    return graph_.add_buffer(BufferInfo::Role::temporary, like.device, like.outputs[0].dtype, shape);
  }

  static Instruction derived(const Instruction& like, Kind kind, std::vector<View> inputs, const View& output) {
    return {kind, like.name, like.origin, like.device, std::move(inputs), {output}};
  }

  static View with_width(View index, int64_t width) {
    index.shape[1] = width;
    return index;
  }

  /// L' · values, computed in place of the instruction at `position` unless it is at hand.
  View row_sums(int position, const View& values, const View& index, int64_t rows) {
    for (const RowSums& earlier : row_sums_) {
      if (is_same(earlier.values, values) && is_same(earlier.index, with_width(index, 1)) &&
          earlier.sums.shape[0] == rows && earlier.position < position &&
          is_unchanged(values, earlier.position, position) && is_unchanged(index, earlier.position, position)) {
        return earlier.sums;
      }
    }
    const Instruction& like = list_[position];
    const View sums = temporary(like, {rows, values.shape[1]});
    replacements_[position] = {Instruction::map(like, Program::identity(), {View::of(0.0)}, sums),
                               derived(like, Kind::scatter, {sums, with_width(index, values.shape[1]), values}, sums)};
    row_sums_.push_back({values, with_width(index, 1), sums, position});
    return sums;
  }

  /// The matrix with zeros in the rows that are never looked up, where a NaN must not turn up or spread.
  View used_rows(int position, const View& matrix, const View& index) {
    const Instruction& like = list_[position];
    const View counts = temporary(like, {matrix.shape[0], 1});
    View ones = temporary(like, {1, 1});
    const View result = temporary(like, matrix.shape);
    std::vector<Instruction>& added = replacements_[position];
    added.push_back(Instruction::map(like, Program::identity(), {View::of(0.0)}, counts));
    added.push_back(Instruction::map(like, Program::identity(), {View::of(1.0)}, ones));
    ones = {ones.data, ones.dtype, {index.shape[0], 1}, {0, 0}};
    added.push_back(derived(like, Kind::scatter, {counts, with_width(index, 1), ones}, counts));
    added.push_back(Instruction::map(like, Program::of(Formula::where), {counts, matrix, View::of(0.0)}, result));
    return result;
  }

  /// The lookup that gave a product's operand, if its table and index still hold the same values.
  Instruction* lookup_behind(const View& operand, int position) {
    const std::optional<int> writer = writer_of(operand);
    if (!writer || !is_lookup(list_[*writer], Kind::gather)) return nullptr;
    const bool holds = std::ranges::all_of(list_[*writer].inputs,
                                           [&](const View& view) { return is_unchanged(view, *writer, position); });
    return holds ? &list_[*writer] : nullptr;
  }

  void regroup_product(int position) {
    const Instruction& product = list_[position];
    const View& out = product.outputs[0];
    if (const Instruction* lookup = lookup_behind(product.inputs[0], position)) {
      const View& table = lookup->inputs[0];
      const View projected = temporary(product, {table.shape[0], out.shape[1]});
      replacements_[position] = {
          derived(product, Kind::matmul, {table, product.inputs[1], product.inputs[2]}, projected),
          derived(product, Kind::gather, {projected, with_width(lookup->inputs[1], out.shape[1])}, out)};
    } else if (const Instruction* right = lookup_behind(product.inputs[1], position)) {
      const View& table = right->inputs[0];
      const View sums = row_sums(position, product.inputs[0].transposed(), right->inputs[1], table.shape[0]);
      const View clean = used_rows(position, table, right->inputs[1]);
      replacements_[position].push_back(
          derived(product, Kind::matmul, {sums.transposed(), clean, product.inputs[2]}, out));
    }
  }

  void regroup_scatter(int position) {
    const Instruction& scatter = list_[position];
    const auto& [table, index, values] = std::tie(scatter.inputs[0], scatter.inputs[1], scatter.inputs[2]);
    const std::optional<int> writer = writer_of(values);
    if (!writer || !graph_.is_temporary(values) || usage_[buffer_of(values)].reads != 1 ||
        replacements_.contains(*writer))
      return;
    const Instruction& product = list_[*writer];
    if (product.kind != Kind::matmul || product.inputs[2].present() || !is_unchanged(index, *writer, position)) return;
    const View sums = row_sums(*writer, product.inputs[0], index, table.shape[0]);
    const View part = temporary(product, table.shape);
    replacements_[*writer].push_back(derived(product, Kind::matmul, {sums, product.inputs[1], {}}, part));
    replacements_[position] = {
        Instruction::map(scatter, Program::of(Formula::add), {table, used_rows(*writer, part, index)}, table)};
  }

  Graph& graph_;
  std::vector<Instruction>& list_;
  std::vector<Usage> usage_;
  std::vector<std::vector<int>> writes_;  ///< By buffer, the positions that write it.
  std::vector<RowSums> row_sums_;
  std::unordered_map<int, std::vector<Instruction>> replacements_;
};

}  // namespace

void regroup_lookups(Graph& graph) { Regrouper(graph).run(); }

}  // namespace spool::graph
