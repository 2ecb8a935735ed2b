#include <algorithm>
#include <vector>

#include "src/compile/graph/def_use.h"
#include "src/compile/passes/passes.h"

// grad = 0; grad[rows] += values; table = update(table, grad)
//
// If the update leaves a weight with a gradient of zero as it is, as plain SGD does, all three need to touch only the
// rows that were looked up. A row that was looked up twice gets the same new value twice.

namespace spool::graph {
namespace {

/// What is known about a value of the update where the gradient is zero.
enum class Known : std::uint8_t { zero, positive, negative, scalar, weight, nothing };

Known known_result(Formula formula, Known a, Known b) {
  using enum Known;
  const auto is_either = [&](Known first, Known second) {
    return (a == first && b == second) || (a == second && b == first);
  };
  if (a < weight && b < weight && formula == Formula::multiply && (a == zero || b == zero)) return zero;
  if (formula == Formula::maximum && is_either(zero, negative)) return zero;
  if (formula == Formula::minimum && is_either(zero, positive)) return zero;
  return (formula == Formula::add || formula == Formula::subtract) && b == zero ? a : nothing;
}

/// Whether the kernel updates its first input in place, by the given one and scalars, and not at all if that is zero.
bool ignores_zeros(const ir::Pointwise& update, const View& grad) {
  const Program& program = *update.program;
  if (program.outputs.size() != 1 || !is_same(update.operands.front(), update.operands.back())) return false;
  std::vector<Known> known;
  for (const View* input = update.operands.data(); const Program::Step& step : program.steps) {
    if (step.kind == Program::Step::Kind::formula) {
      known.push_back(known_result(step.formula, known[step.arguments[0]], known[step.arguments[1]]));
    } else if (step.kind == Program::Step::Kind::constant) {
      known.push_back(step.constant > 0 ? Known::positive : Known::negative);
      if (step.constant == 0) known.back() = Known::zero;
    } else if (const View& view = *input++; &view == &update.operands.front()) {
      known.push_back(Known::weight);
    } else if (view.literal || is_same(view, grad)) {
      known.push_back(view.literal ? Known::scalar : Known::zero);
    } else {
      return false;
    }
  }
  return known[program.outputs[0]] == Known::weight;
}

class SparseUpdates : public Rewriter {
 public:
  using Rewriter::Rewriter;

  void rewrite(int fill_position, const View& grad) {
    const Uses& uses = (*this)[grad];
    const int position = uses.last();
    const auto* update = match<ir::Pointwise>(position);
    if (uses.first_write() != fill_position || uses.reads.size() != uses.writes.size() || update == nullptr ||
        update->operands[0].shape != grad.shape || update->operands[0].dtype != grad.dtype ||
        !ignores_zeros(*update, grad)) {
      return;
    }
    std::vector<const ir::Scatter*> scatters;
    int64_t rows = 0;
    for (const int each : std::span(uses.writes).subspan(1)) {
      const ir::Scatter* scatter = scatters.emplace_back(match<ir::Scatter>(each));
      if (scatter == nullptr || !adds_rows(*scatter, grad) || is_written(scatter->index, fill_position, position))
        return;
      rows += scatter->index.shape[0];
    }
    if (scatters.empty() || 8 * rows > grad.shape[0]) return;

    const View zero = temporary(fill_position, grad.dtype, {1, 1});
    emit(fill_position, ir::Pointwise::copy(View::of(0), zero));
    for (const ir::Scatter* scatter : scatters)
      emit(fill_position, overwriting(grad, scatter->index, {zero.data, zero.dtype, scatter->index.shape, {0, 0}}));
    // All rows are read before any is written, since several lookups may share one.
    std::vector<ir::Scatter> stores;
    for (const ir::Scatter* scatter : scatters) stores.push_back(update_rows(position, *update, scatter->index));
    for (const ir::Scatter& store : stores) emit(position, store);
  }

 private:
  static bool adds_rows(const ir::Scatter& scatter, const View& grad) {
    return is_same(scatter.table, grad) && scatter.axis == 0 && scatter.reducer == Reducer::sum &&
           scatter.index.strides[1] == 0;
  }

  static ir::Scatter overwriting(const View& table, const View& index, const View& values) {
    return {.table = table, .axis = 0, .index = index, .values = values, .overwrites = true};
  }

  /// Returns the kernel that stores the new rows.
  ir::Scatter update_rows(int position, ir::Pointwise update, const View& index) {
    const View table = update.operands[0];
    for (View& view : std::span(update.operands).first(update.inputs().size())) {
      if (view.literal) continue;
      const View rows = temporary(position, view.dtype, index.shape);
      emit(position, ir::Gather{view, 0, index, rows});
      view = rows;
    }
    update.shape = index.shape;
    const View rows = update.operands.back() = update.operands.front();
    emit(position, std::move(update));
    return overwriting(table, index, rows);
  }
};

bool fills_matrix_with_zeros(const ir::Pointwise& call) {
  const View& value = call.operands[0];
  return call.program->digest == Program::identity().digest && call.shape.size() == 2 && value.literal &&
         value.literal_slot < 0 && value.literal->as<double>() == 0;
}

}  // namespace

void update_only_used_rows(Graph& graph) {
  SparseUpdates rules(graph);
  for (int position = 0; position < rules.size(); ++position) {
    const auto* fill = rules.match<ir::Pointwise>(position);
    if (fill != nullptr && fills_matrix_with_zeros(*fill) && graph.is_temporary(fill->operands[1]) &&
        rules.at(position).traits().scatters_cheaply) {
      rules.rewrite(position, fill->operands[1]);
    }
  }
  rules.commit();
}

}  // namespace spool::graph
