#include <algorithm>

#include "kernels/cpu/attention/query_block.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/threads.h"

// Divides attention among the threads, by heads and by blocks of queries.

namespace spool::cpu {
namespace {

struct Sizes {
  explicit Sizes(const ir::AttentionOperands& operands)
      : heads(operands.statistics.shape.numel() / 2 / operands.statistics.shape.back()),
        blocks(ceil_div(operands.statistics.shape.back(), panel_width())),
        keys(Floats::of(operands.key).rows),
        block_cost(4 * keys * (operands.query.shape.back() + operands.value.shape.back())) {}

  /// Under a causal mask the later blocks have more to do, so they alternate with the earlier ones.
  int64_t block_at(int64_t position) const { return position % 2 == 0 ? position / 2 : blocks - 1 - position / 2; }

  int64_t heads;
  int64_t blocks;
  int64_t keys;
  int64_t block_cost;
};

/// Into how many parts each head's blocks are cut, if there are too few heads to divide evenly among the threads. Each
/// part but the first needs totals of its own for the keys and the values, so there are only a few.
int64_t parts_of_a_head(const Sizes& sizes, int64_t threads) {
  constexpr int64_t kMostParts = 8;
  const int64_t most = std::clamp<int64_t>(sizes.blocks / 2, 1, kMostParts);
  int64_t parts = 1;
  while (parts < most && 8 * ceil_div(sizes.heads * parts, threads) * threads > 9 * sizes.heads * parts) ++parts;
  return parts;
}

void clear(const Floats& rows) {
  for (int64_t row = 0; row < rows.rows; ++row) std::fill_n(rows.at(row, 0), rows.columns, 0);
}

/// One gradient, with the totals of the further parts.
class SplitTotal {
 public:
  SplitTotal(const View& gradient, int64_t parts, Runner& runner) : parts_{gradient} {
    while (std::ssize(parts_) < parts) parts_.push_back(runner.scratch(DType::f32, gradient.shape));
  }

  Floats cleared(int64_t head, int64_t part) const {
    const Floats total = matrix_at(parts_[part], head);
    clear(total);
    return total;
  }

  void add_up(Runner& runner) const {
    for (const View& part : std::span(parts_).subspan(1))
      runner.map(Program::of(Formula::add), {parts_[0], part, parts_[0]});
  }

 private:
  Views parts_;
};

}  // namespace

void run(const ir::Attention& attention, Runner& runner) {
  const Sizes sizes(attention);
  const int64_t workers = workers_for(sizes.heads * sizes.blocks, sizes.block_cost);
  const View memory = runner.scratch(DType::f32, {workers, QueryBlock::memory_for(attention)});
  for_each_worker(workers, [&](int64_t worker) {
    const auto [first, count] = share(sizes.heads * sizes.blocks, worker, workers);
    for (int64_t item = first; item < first + count; ++item) {
      QueryBlock(attention, item / sizes.blocks, sizes.block_at(item % sizes.blocks),
                 memory.select(0, worker).as<float>())
          .forward();
    }
  });
}

void run(const ir::AttentionGrad& gradients, Runner& runner) {
  const Sizes sizes(gradients);
  const int64_t threads = workers_for(sizes.heads * sizes.blocks, 2 * sizes.block_cost);
  const int64_t parts = parts_of_a_head(sizes, threads);
  const int64_t workers = std::min(threads, sizes.heads * parts);
  const View memory = runner.scratch(DType::f32, {workers, QueryBlock::memory_for(gradients)});
  const SplitTotal key_grad(gradients.key_grad, parts, runner);
  const SplitTotal value_grad(gradients.value_grad, parts, runner);
  for_each_worker(workers, [&](int64_t worker) {
    const auto [first, count] = share(sizes.heads * parts, worker, workers);
    for (int64_t item = first; item < first + count; ++item) {
      const int64_t head = item / parts;
      const Floats keys = key_grad.cleared(head, item % parts);
      const Floats values = value_grad.cleared(head, item % parts);
      const auto [first_block, blocks] = share(sizes.blocks, item % parts, parts);
      for (int64_t position = first_block; position < first_block + blocks; ++position) {
        QueryBlock(gradients, head, sizes.block_at(position), memory.select(0, worker).as<float>())
            .backward(gradients, keys, values);
      }
    }
  });
  key_grad.add_up(runner);
  value_grad.add_up(runner);
}

}  // namespace spool::cpu
