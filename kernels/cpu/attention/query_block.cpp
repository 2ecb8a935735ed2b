#include "kernels/cpu/attention/query_block.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "kernels/cpu/generators.h"
#include "kernels/cpu/pointwise/tile_kernels.h"
#include "kernels/cpu/threads.h"

namespace spool::cpu {
namespace {

constexpr int64_t kMostKeys = 96;
constexpr float kHidden = -std::numeric_limits<float>::infinity();

void fill(const Floats& tile, float value) { std::fill_n(tile.data, tile.rows * tile.row_stride, value); }

void multiply(const Floats& left, const Floats& tile, const Floats& out, bool accumulates) {
  PanelMatmul{left, tile.data, tile.row_stride, out.data, out.row_stride, tile.row_stride, accumulates}.run();
}

void add_matmul(const Floats& left, const Panels& right, const Floats& out) {
  for (int64_t index = 0; index < right.count(); ++index) {
    const auto [first, columns, stride, data] = right[index];
    PanelMatmul{left, data, stride, out.at(0, first), out.row_stride, columns, true}.run();
  }
}

void copy(const Floats& from, const Floats& to) {
  const auto plane = [](const Floats& matrix) {
    return Plane{reinterpret_cast<std::byte*>(matrix.data), matrix.row_stride, matrix.column_stride};
  };
  tile_kernels(DType::f32).store[static_cast<int>(DType::f32)](plane(from), plane(to), {to.rows, to.columns});
}

}  // namespace

Floats matrix_at(const View& view, int64_t head) {
  Floats matrix = Floats::of(view);
  for (int axis = view.shape.size() - 3; axis >= 0; head /= view.shape[axis--])
    matrix.data += head % view.shape[axis] * view.strides[axis];
  return matrix;
}

int64_t QueryBlock::memory_for(const ir::AttentionOperands& operands) {
  const int64_t sizes = whole_vectors(operands.query.shape.back()) + whole_vectors(operands.value.shape.back());
  return panel_width() * (4 * kMostKeys + 3 * sizes + 8);
}

QueryBlock::QueryBlock(const ir::AttentionOperands& operands, int64_t head, int64_t block, float* memory)
    : operands_(operands),
      head_(head),
      first_(block * panel_width()),
      count_(std::min(panel_width(), operands.statistics.shape.back() - first_)),
      free_memory_(memory),
      keys_(matrix_at(operands.key, head)),
      values_(matrix_at(operands.value, head)),
      queries_(transposed_copy(own_rows(operands.query))),
      scores_(take_tile(kMostKeys)),
      bias_(take_tile(kMostKeys)),
      uniform_(take_tile(kMostKeys)),
      seen_(take_row(operands.bias.present() ? 0 : 1)) {
  kernels_.scale_columns(queries_, take_row(static_cast<float>(operands.settings.scale)));
}

void QueryBlock::forward() {
  float* peaks = take_row(0);
  float* totals = take_row(0);
  const Floats sums = take_tile(values_.columns);
  for (const bool skips_zeros : {false, true}) {
    std::fill_n(peaks, sums.row_stride, kHidden);
    std::fill_n(totals, sums.row_stride, 0);
    fill(sums, 0);
    for_each_visible_tile([&](const Tile& tile) {
      kernels_.exponentiate(tile.scores, peaks, totals, sums);
      drop(tile.scores, tile);
      add_weighted(values_.some_rows(tile.first, tile.scores.rows), tile.scores, sums, skips_zeros);
    });
    if (!may_be_spoiled(sums)) break;
  }

  for (int64_t query = 0; query < count_; ++query) totals[query] = seen_[query] != 0 ? 1 / totals[query] : 0;
  kernels_.scale_columns(sums, totals);
  copy(sums.transposed(), own_rows(operands_.out));
  const Floats statistics = matrix_at(operands_.statistics, head_);
  std::copy_n(peaks, count_, statistics.at(0, first_));
  std::copy_n(totals, count_, statistics.at(1, first_));
}

void QueryBlock::backward(const ir::AttentionGrad& gradients, const Floats& key_grad, const Floats& value_grad) {
  const Floats statistics = take_tile(2);
  pack_rows(matrix_at(operands_.statistics, head_).some_columns(first_, count_), statistics.data,
            statistics.row_stride);
  const Floats given = transposed_copy(own_rows(gradients.out_grad));
  float* overlaps = take_row(0);
  kernels_.sum_products(given, transposed_copy(own_rows(operands_.out)), overlaps);
  const Panels given_rows = panels_of(own_rows(gradients.out_grad));
  const Panels query_rows = panels_of(own_rows(operands_.query));
  const Floats all_grads = take_tile(kMostKeys);
  const Floats sums = take_tile(keys_.columns);

  for (const bool skips_zeros : {false, true}) {
    fill(sums, 0);
    for_each_visible_tile([&](const Tile& tile) {
      const int64_t keys = tile.scores.rows;
      const Floats grads = all_grads.some_rows(0, keys);
      multiply(values_.some_rows(tile.first, keys), given, grads, false);
      drop(grads, tile);
      kernels_.differentiate(tile.scores, grads, statistics.at(0, 0), statistics.at(1, 0), overlaps,
                             static_cast<float>(operands_.settings.scale), is_masked());
      add_weighted(keys_.some_rows(tile.first, keys), grads, sums, skips_zeros);
      if (skips_zeros) return;
      drop(tile.scores, tile);
      add_matmul(tile.scores, given_rows, value_grad.some_rows(tile.first, keys));
      add_matmul(grads, query_rows, key_grad.some_rows(tile.first, keys));
    });
    if (!may_be_spoiled(sums)) break;
  }
  copy(sums.transposed(), own_rows(gradients.query_grad));
}

float* QueryBlock::take(int64_t floats) { return std::exchange(free_memory_, free_memory_ + floats); }

Floats QueryBlock::take_tile(int64_t rows) {
  return {take(rows * whole_vectors(count_)), rows, count_, whole_vectors(count_)};
}

float* QueryBlock::take_row(float value) {
  const Floats row = take_tile(1);
  fill(row, value);
  return row.data;
}

Floats QueryBlock::own_rows(const View& view) const { return matrix_at(view, head_).some_rows(first_, count_); }

Floats QueryBlock::transposed_copy(const Floats& rows) {
  const Floats tile = take_tile(rows.columns);
  pack_rows(rows.transposed(), tile.data, tile.row_stride);
  return tile;
}

Panels QueryBlock::panels_of(const Floats& rows) {
  const Panels panels(rows.rows, rows.columns, take(rows.rows * whole_vectors(rows.columns)));
  panels.pack(rows);
  return panels;
}

template <class Visit>
void QueryBlock::for_each_visible_tile(Visit visit) {
  const int64_t keys = operands_.settings.is_causal ? std::min(keys_.rows, first_ + count_) : keys_.rows;
  const int64_t tiles = ceil_div(keys, kMostKeys);
  for (int64_t index = 0; index < tiles; ++index) {
    const auto [first, count] = share(keys, index, tiles);
    const Tile tile{first, scores_.some_rows(0, count), uniform_.some_rows(0, count)};
    if (compute_scores(tile)) visit(tile);
  }
}

// Returns false, without any, if the bias hides them all.
bool QueryBlock::compute_scores(const Tile& tile) {
  const int64_t keys = tile.scores.rows;
  const Floats bias = bias_.some_rows(0, keys);
  const bool has_bias = operands_.bias.present();
  if (has_bias) {
    pack_rows(own_rows(operands_.bias).some_columns(tile.first, keys).transposed(), bias.data, bias.row_stride);
    hide_later_keys(bias, tile.first);
    if (!kernels_.note_visible(bias, seen_)) return false;
  }
  if (operands_.settings.dropout > 0) draw(tile);
  multiply(keys_.some_rows(tile.first, keys), queries_, tile.scores, false);
  has_bias ? kernels_.add_bias(tile.scores, bias) : hide_later_keys(tile.scores, tile.first);
  return true;
}

void QueryBlock::hide_later_keys(const Floats& tile, int64_t first_key) const {
  if (!operands_.settings.is_causal) return;
  for (int64_t row = std::max<int64_t>(first_ + 1 - first_key, 0); row < tile.rows; ++row)
    std::fill_n(tile.at(row, 0), first_key + row - first_, kHidden);
}

// The numbers come query by query, and are put where the scores will be.
void QueryBlock::draw(const Tile& tile) const {
  const RandomStream stream(operands_.seed, operands_.offset);
  const Floats drawn{tile.scores.data, count_, tile.scores.rows, tile.scores.rows};
  const int64_t first_row = head_ * operands_.statistics.shape.back() + first_;
  for (int64_t query = 0; query < count_; ++query)
    stream.read((first_row + query) * keys_.rows + tile.first, drawn.columns, DType::f32, drawn.at(query, 0));
  pack_rows(drawn.transposed(), tile.uniform.data, tile.uniform.row_stride);
}

void QueryBlock::drop(const Floats& values, const Tile& tile) const {
  const double p = operands_.settings.dropout;
  if (p > 0) kernels_.drop(values, tile.uniform, static_cast<float>(p), p < 1 ? static_cast<float>(1 / (1 - p)) : 0);
}

// Adds `rows' · weights`.
void QueryBlock::add_weighted(const Floats& rows, const Floats& weights, const Floats& sums, bool skips_zeros) const {
  skips_zeros ? kernels_.add_weighted(rows.transposed(), weights, sums)
              : multiply(rows.transposed(), weights, sums, true);
}

// A hidden key or value may hold a NaN, which its weight of 0 does not remove. The sums are then taken again with care.
bool QueryBlock::may_be_spoiled(const Floats& sums) const { return is_masked() && !kernels_.is_finite(sums); }

}  // namespace spool::cpu
