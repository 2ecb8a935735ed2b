#pragma once

#include "kernels/cpu/attention/score_tiles.h"
#include "src/ir/kernels/attention.h"

// Attention in the manner of FlashAttention (Dao et al., 2022). A block of queries, as wide as a panel, is transposed
// once and then meets the keys a tile at a time. Keys and values are left-hand matrices of the panel kernel, so they
// are read where they lie.

namespace spool::cpu {

/// The matrix in the last two axes of a view, at one index of the axes before them, counted row-major.
Floats matrix_at(const View& view, int64_t head);

/// Both passes for a block of one head's queries, on the calling thread.
class QueryBlock {
 public:
  /// The floats of memory that one needs.
  static int64_t memory_for(const ir::AttentionOperands& operands);

  QueryBlock(const ir::AttentionOperands& operands, int64_t head, int64_t block, float* memory);

  void forward();

  /// Writes its rows of the queries' gradient, and adds to all of the other two, which are one head's.
  void backward(const ir::AttentionGrad& gradients, const Floats& key_grad, const Floats& value_grad);

 private:
  /// A run of keys, with their scores.
  struct Tile {
    int64_t first;
    Floats scores;
    Floats uniform;  ///< For dropout.
  };

  float* take(int64_t floats);
  Floats take_tile(int64_t rows);
  float* take_row(float value);
  Floats own_rows(const View& view) const;
  Floats transposed_copy(const Floats& rows);
  Panels panels_of(const Floats& rows);

  template <class Visit>
  void for_each_visible_tile(Visit visit);
  bool compute_scores(const Tile& tile);
  void hide_later_keys(const Floats& tile, int64_t first_key) const;
  void draw(const Tile& tile) const;
  void drop(const Floats& values, const Tile& tile) const;
  void add_weighted(const Floats& rows, const Floats& weights, const Floats& sums, bool skips_zeros) const;
  bool is_masked() const { return operands_.settings.is_causal || operands_.bias.present(); }
  bool may_be_spoiled(const Floats& sums) const;

  const ScoreTileKernels& kernels_ = score_tile_kernels();
  const ir::AttentionOperands& operands_;
  int64_t head_;
  int64_t first_;  ///< The first query.
  int64_t count_;
  float* free_memory_;
  Floats keys_;
  Floats values_;
  Floats queries_;  ///< Transposed and scaled.
  Floats scores_;
  Floats bias_;
  Floats uniform_;
  float* seen_;  ///< 1 for each query that sees a key.
};

}  // namespace spool::cpu
