#include <unordered_map>

#include "src/compile/graph/def_use.h"
#include "src/compile/passes/passes.h"

// Looking up rows is a matmul with a matrix L of zeros and ones, so it can be regrouped with the matmuls around it.
// With many more lookups than the table has rows, the right-hand sides of these rules are that much cheaper.

namespace spool::graph {
namespace {

/// Whether a gather or a scatter moves whole rows, many more than its table has, by indices that are in range.
template <class Kind>
bool is_lookup(const Kind* kernel, const Instruction& instruction) {
  if (kernel == nullptr || kernel->axis != 0 || instruction.checks_data || !instruction.traits().scatters_cheaply)
    return false;
  const View& table = kernel->table;
  return table.shape.size() == 2 && table.dtype == arithmetic_type(table.dtype) && kernel->index.strides[1] == 0 &&
         table.shape[0] > 0 && kernel->index.shape[0] >= 4 * table.shape[0];
}

View with_width(View index, int64_t width) {
  index.shape[1] = width;
  return index;
}

class LookupRules : public Rewriter {
 public:
  using Rewriter::Rewriter;

  /// (L · table) · W = L · (table · W)
  void forward(int position, const ir::Matmul& matmul) {
    const ir::Gather* lookup = lookup_behind(matmul.a, position);
    if (lookup == nullptr) return;
    const View projected = temporary(position, matmul.out.dtype, {lookup->table.shape[0], matmul.out.shape[1]});
    emit(position, ir::Matmul{lookup->table, matmul.b, matmul.bias, projected});
    emit(position, ir::Gather{projected, 0, with_width(lookup->index, matmul.out.shape[1]), matmul.out});
  }

  /// G' · (L · table) = (L' · G)' · table
  void weight_gradient(int position, const ir::Matmul& matmul) {
    const ir::Gather* lookup = lookup_behind(matmul.b, position);
    if (lookup == nullptr) return;
    const View sums = row_sums(position, matmul.a.transposed(), lookup->index, lookup->table.shape[0]);
    const View table = used_rows(position, lookup->table, lookup->index);
    emit(position, ir::Matmul{sums.transposed(), table, matmul.bias, matmul.out});
  }

  /// L' · (G · W) = (L' · G) · W
  void table_gradient(int position, const ir::Scatter& scatter) {
    const std::optional<int> source = private_definition(scatter.values);
    const auto* matmul = match<ir::Matmul>(source);
    if (!source || matmul == nullptr || matmul->bias.present() || is_written(scatter.index, *source, position)) return;
    const View sums = row_sums(*source, matmul->a, scatter.index, scatter.table.shape[0]);
    const View part = temporary(*source, sums.dtype, scatter.table.shape);
    emit(*source, ir::Matmul{sums, matmul->b, {}, part});
    const View used = used_rows(*source, part, scatter.index);
    emit(position, ir::Pointwise::map(Program::of(Formula::add), {scatter.table, used, scatter.table}));
  }

 private:
  /// The lookup that gave an operand, if its table and its index still hold the same values.
  const ir::Gather* lookup_behind(const View& operand, int position) const {
    const std::optional<int> source = definition(operand);
    const auto* gather = match<ir::Gather>(source);
    if (!source || !is_lookup(gather, at(*source))) return nullptr;
    return is_written(gather->table, *source, position) || is_written(gather->index, *source, position) ? nullptr
                                                                                                        : gather;
  }

  /// L' · values, unless an earlier rule has computed that.
  View row_sums(int position, const View& values, const View& index, int64_t rows) {
    const CacheKey key(values, values.data, version(values, position), with_width(index, 1), index.data,
                       version(index, position), rows);
    auto& [sums, made_at] = row_sums_[key.bytes()];
    if (sums.present() && made_at < position) return sums;
    sums = temporary(made_at = position, values.dtype, {rows, values.shape[1]});
    emit(position, ir::Pointwise::copy(View::of(0.0), sums));
    emit(position, ir::Scatter{sums, 0, with_width(index, values.shape[1]), values});
    return sums;
  }

  /// The matrix with zeros in the rows that are never looked up, where a NaN must not turn up or spread.
  View used_rows(int position, const View& matrix, const View& index) {
    const View one = temporary(position, matrix.dtype, {1, 1});
    emit(position, ir::Pointwise::copy(View::of(1.0), one));
    const View counts = row_sums(position, {one.data, one.dtype, {index.shape[0], 1}, {0, 0}}, index, matrix.shape[0]);
    const View result = temporary(position, matrix.dtype, matrix.shape);
    emit(position, ir::Pointwise::map(Program::of(Formula::where), {counts, matrix, View::of(0.0), result}));
    return result;
  }

  std::unordered_map<std::string, std::pair<View, int>> row_sums_;
};

}  // namespace

void regroup_lookups(Graph& graph) {
  LookupRules rules(graph);
  // The table's gradient is computed before the weight's, so taking it first lets both share one L' · G.
  for (int position = 0; position < rules.size(); ++position) {
    const auto* scatter = rules.match<ir::Scatter>(position);
    if (is_lookup(scatter, rules.at(position)) && scatter->reducer == Reducer::sum)
      rules.table_gradient(position, *scatter);
  }
  for (int position = 0; position < rules.size(); ++position) {
    if (const auto* matmul = rules.match<ir::Matmul>(position)) rules.forward(position, *matmul);
    if (const auto* matmul = rules.match<ir::Matmul>(position)) rules.weight_gradient(position, *matmul);
  }
  rules.commit();
}

}  // namespace spool::graph
