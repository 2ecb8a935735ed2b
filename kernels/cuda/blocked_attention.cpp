#include "kernels/cuda/blocked_attention.h"

#include <algorithm>
#include <limits>

#include "src/ir/philox.h"
#include "src/ir/staging.h"
#include "src/runtime/chain_sink.h"

namespace spool::cuda {
namespace {

constexpr DType kF32 = DType::f32;
constexpr double kHidden = -std::numeric_limits<double>::infinity();
constexpr int64_t kNumbersPerCounter = sizeof(PhiloxBlock) / sizeof(float);

/// The score of a hidden key is replaced, since it may be infinite or NaN.
Value biased(Value score, Value bias, Value key, Value query) {
  return where(query < key, kHidden, where(bias == kHidden, kHidden, score + bias));
}

/// What dropout multiplies a weight by.
Value survival(Value drawn, Value probability) { return where(drawn < probability, 0, 1 / (1 - probability)); }

/// [heads, rows, columns].
View as_matrices(const View& dense) {
  const Shape& shape = dense.transposed().shape;
  const int64_t columns = dense.shape.back();
  return dense.reshape({dense.shape.numel() / shape.back() / columns, shape.back(), columns});
}

/// Goes through the scores in their row-major order, which is that of dropout's numbers. A block has whole heads, or
/// some queries of one head.
class Blocks {
 public:
  Blocks(const ir::AttentionOperands& operands, Runner& runner)
      : operands_(operands),
        runner_(runner),
        queries(as_matrices(runner.scratch(kF32, operands.query.shape))),
        keys(input(operands.key)),
        values(input(operands.value)),
        shape_(operands.query.shape),
        axis_(shape_.size() - 2) {
    runner.map(Program::of(Formula::multiply),
               {operands.query, View::of(operands.settings.scale), queries.reshape(shape_)});
    shape_.back() = keys.shape[1];
    const int64_t most_scores =
        std::clamp<int64_t>(4 * std::max(queries.shape.numel(), keys.shape.numel()), 1 << 20, 1 << 24);
    for (inner_ = shape_.back(); axis_ > 0 && inner_ * shape_[axis_] <= most_scores;) inner_ *= shape_[axis_--];
    step_ = std::clamp<int64_t>(most_scores / inner_, 1, shape_[axis_]);
    scores_ = allocate_scores();
    if (operands.settings.dropout > 0) drawn_ = runner.scratch(kF32, {step_ * inner_ + kNumbersPerCounter});
    if (operands.settings.is_causal) {
      positions_ = runner.scratch(DType::i64, {std::max(queries.shape[1], keys.shape[1])});
      runner.emit(ir::Iota{positions_});
    }
  }

  /// Moves to the next block, and computes its scores. Returns false after the last.
  bool next() {
    first_ += count_;
    if (first_ * inner_ == shape_.numel()) return false;
    count_ = std::min(step_, shape_[axis_] - first_ % shape_[axis_]);
    runner_.emit(ir::Matmul{own_queries(queries), own_heads(keys).transposed(), {}, as_matrices(scores())});
    return true;
  }

  View input(const View& view) const {
    return as_matrices(staged_input(runner_, view, kF32, all_axes(view.shape.size())));
  }
  View output(const View& view) const { return staged_output(runner_, view, kF32, all_axes(view.shape.size())); }
  std::byte* allocate_scores() const { return runner_.allocate(step_ * inner_ * sizeof(float)); }

  // The block's part of matrices that have a row for each key, or for each query.
  View own_heads(const View& matrices) const {
    return matrices.narrow(0, first_row() / queries.shape[1], ceil_div(rows(), queries.shape[1]));
  }
  View own_queries(const View& matrices) const {
    return own_heads(matrices).narrow(1, first_query(), std::min(rows(), queries.shape[1]));
  }
  bool starts_its_heads() const { return first_query() == 0; }

  // These have the operands' leading axes.
  View scores(std::byte* memory = nullptr) const {
    return View::dense(memory != nullptr ? memory : scores_, kF32,
                       own_part({nullptr, kF32, shape_, dense_strides(shape_)}).shape);
  }
  View statistic(int index) const {
    const int rank = shape_.size();
    return own_part(operands_.statistics.select(rank - 2, index).unsqueeze(rank - 1));
  }

  /// The arguments of `biased`, and then more.
  Views biased_scores_and(std::initializer_list<View> more) const {
    const View zero = View::of(0);
    Views all{scores(), operands_.bias.present() ? own_part(operands_.bias) : zero, zero, zero};
    if (positions_.present()) {
      all[2] = positions_.narrow(0, 0, keys.shape[1]);
      all[3] = positions_.narrow(0, first_query(), std::min(rows(), queries.shape[1])).unsqueeze(1);
    }
    all.insert(all.end(), more);
    return all;
  }

  /// Dropout's numbers for the block.
  View draw() const {
    if (!drawn_.present()) return View::of(1);
    const int64_t skipped = first_ * inner_;
    const View offset = runner_.scratch(DType::i64, {});
    runner_.map(Program::of(Formula::add), {operands_.offset, View::of(skipped / kNumbersPerCounter), offset});
    runner_.emit(ir::Random{operands_.seed, offset, drawn_});
    return scores(drawn_.narrow(0, skipped % kNumbersPerCounter, 1).data);
  }

 private:
  int64_t first_row() const { return first_ * inner_ / shape_.back(); }
  int64_t rows() const { return count_ * inner_ / shape_.back(); }
  int64_t first_query() const { return first_row() % queries.shape[1]; }

  View own_part(View view) const {
    for (int64_t axis = axis_, rest = first_; axis >= 0; rest /= shape_[axis--])
      view = view.narrow(static_cast<int>(axis), rest % shape_[axis], axis == axis_ ? count_ : 1);
    return view;
  }

  const ir::AttentionOperands& operands_;
  Runner& runner_;

 public:
  // Dense matrices in f32. The queries are scaled.
  const View queries;
  const View keys;
  const View values;

 private:
  Shape shape_;        ///< Of all scores.
  int axis_;           ///< A block is a range along this, with one index on the axes before it.
  int64_t inner_ = 0;  ///< The scores at one index of that axis.
  int64_t step_ = 0;
  int64_t first_ = 0;  ///< Counts through that axis and those before it.
  int64_t count_ = 0;
  std::byte* scores_ = nullptr;
  View drawn_;
  View positions_;
};

}  // namespace

void attend_in_blocks(const ir::Attention& attention, Runner& runner) {
  Blocks blocks(attention, runner);
  const View out = blocks.output(attention.out);
  const View probability = View::of(attention.settings.dropout);
  while (blocks.next()) {
    const View scores = blocks.scores();
    const View peaks = blocks.statistic(0);
    const View inverses = blocks.statistic(1);
    const View drawn = blocks.draw();
    const auto twice = [](Value score, Value bias, Value key, Value query) {
      return std::array{biased(score, bias, key, query), biased(score, bias, key, query)};
    };
    const auto weight = [](Value score, Value peak, Value inverse, Value number, Value dropout) {
      return exp(score - peak) * inverse * survival(number, dropout);
    };
    // A query that sees nothing gets weights of zero.
    ChainSink chain(runner);
    chain.emit(ir::Reduction{
        {program_of<4>(twice), kF32, scores.shape, blocks.biased_scores_and({scores, peaks})}, Reducer::max, 1, 1});
    chain.map(program_of<1>([](Value peak) { return where(peak == kHidden, 0, peak); }), {peaks, peaks});
    chain.emit(ir::Reduction{{program_of<2>([](Value score, Value peak) { return exp(score - peak); }),
                              kF32,
                              scores.shape,
                              {scores, peaks, inverses}}});
    chain.map(program_of<1>([](Value total) { return where(total == 0, 0, 1 / total); }), {inverses, inverses});
    chain.map(program_of<5>(weight), {scores, peaks, inverses, drawn, probability, scores});
    chain.emit(
        ir::Matmul{as_matrices(scores), blocks.own_heads(blocks.values), {}, blocks.own_queries(as_matrices(out))});
  }
  write_back(runner, out, attention.out);
}

void attend_in_blocks(const ir::AttentionGrad& gradients, Runner& runner) {
  Blocks blocks(gradients, runner);
  const View out_grad = blocks.input(gradients.out_grad);
  const View query_grad = blocks.output(gradients.query_grad);
  const View key_grad = blocks.output(gradients.key_grad);
  const View value_grad = blocks.output(gradients.value_grad);
  const View overlaps = runner.scratch(kF32, {blocks.queries.shape[0] * blocks.queries.shape[1]});
  const int64_t most_columns = std::max(key_grad.shape.back(), value_grad.shape.back());
  const View partial = runner.scratch(kF32, {blocks.keys.shape[1] * most_columns});
  std::byte* const grad_memory = blocks.allocate_scores();

  const auto sum_over_queries = [&](const View& factors, const View& by_query, const View& all) {
    const View total = blocks.own_heads(as_matrices(all));
    const View term = blocks.starts_its_heads() ? total : View::dense(partial.data, kF32, total.shape);
    runner.emit(ir::Matmul{as_matrices(factors).transposed(), blocks.own_queries(by_query), {}, term});
    if (term.data != total.data) runner.map(Program::of(Formula::add), {total, term, total});
  };
  const auto weigh = [](Value score, Value bias, Value key, Value query, Value peak, Value inverse, Value grad,
                        Value number, Value dropout) {
    const Value weight = exp(biased(score, bias, key, query) - peak) * inverse;
    const Value weight_grad = grad * survival(number, dropout);
    return std::array{weight, weight_grad, weight_grad * weight};
  };
  const auto differentiate = [](Value weight, Value weight_grad, Value overlap, Value number, Value dropout) {
    return std::array{weight * survival(number, dropout), (weight_grad - overlap) * weight};
  };
  const View probability = View::of(gradients.settings.dropout);
  while (blocks.next()) {
    const View weights = blocks.scores();
    const View grads = blocks.scores(grad_memory);
    const View peaks = blocks.statistic(0);
    const View overlap = View::dense(overlaps.data, kF32, peaks.shape);
    const View drawn = blocks.draw();
    ChainSink chain(runner);
    chain.emit(
        ir::Matmul{blocks.own_queries(out_grad), blocks.own_heads(blocks.values).transposed(), {}, as_matrices(grads)});
    const Views operands =
        blocks.biased_scores_and({peaks, blocks.statistic(1), grads, drawn, probability, weights, grads, overlap});
    chain.emit(ir::Reduction{{program_of<9>(weigh), kF32, weights.shape, operands}, Reducer::sum, 1, 2});
    chain.map(program_of<5>(differentiate), {weights, grads, overlap, drawn, probability, weights, grads});
    chain.emit(
        ir::Matmul{as_matrices(grads), blocks.own_heads(blocks.keys), {}, blocks.own_queries(as_matrices(query_grad))});
    sum_over_queries(grads, blocks.queries, key_grad);
    sum_over_queries(weights, out_grad, value_grad);
  }
  runner.map(Program::of(Formula::multiply), {query_grad, View::of(gradients.settings.scale), gradients.query_grad});
  write_back(runner, key_grad, gradients.key_grad);
  write_back(runner, value_grad, gradients.value_grad);
}

}  // namespace spool::cuda
