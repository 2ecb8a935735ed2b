#include "kernels/cpu/gemm/gemm.h"

#include <array>

#include "kernels/cpu/gemm/partition.h"
#include "kernels/cpu/pack_layouts.h"
#include "kernels/cpu/threads.h"
#include "src/base/per_thread.h"
#include "src/ir/staging.h"

// A thread packs a block of the right-hand matrix that fits its second-level cache, and takes the left-hand rows past
// it a few dozen at a time. Very narrow matmuls are dot products instead.

namespace spool::cpu {
namespace {

constexpr int64_t kMostDepth = 256;
constexpr int64_t kBlockRows = 48;
constexpr int64_t kBlockFloats = 96 << 10;
constexpr int64_t kMostForDots = 4;
constexpr std::size_t kLargeWeightBytes = std::size_t{2} << 20;

struct alignas(64) Blocks {
  std::array<float, kBlockFloats> right;
  std::array<float, kBlockRows * kMostDepth> left;
};

struct Job {
  Floats left;
  Floats right;
  Floats out;
  const float* bias;
};

Job job_of(const ir::Matmul& matmul, Runner& runner) {
  return {Floats::of(matmul.a), Floats::of(matmul.b), Floats::of(matmul.out),
          staged_input(runner, matmul.bias, DType::f32, {0}).as<float>()};
}

/// Rows of a matrix that lies column by column are gathered first, or each step would touch another page.
Floats near_rows(const Floats& rows, int64_t panels) {
  if (rows.row_stride != 1 || rows.column_stride <= 2 * kBlockRows || panels < 2) return rows;
  float* copy = per_thread<Blocks>().left.data();
  pack_rows(rows.transposed(), copy, kBlockRows);
  return {copy, rows.rows, rows.columns, 1, kBlockRows};
}

/// A panel, or some of its rows, and the memory that will be needed after it.
struct Piece {
  Panels::Panel panel;
  const float* upcoming = nullptr;
};

/// Multiplies by the pieces from `begin` to `end`. `out` and `bias` have all their columns.
template <class PieceAt>
void multiply_panels(const Floats& left, PieceAt piece_at, int64_t begin, int64_t end, const Floats& out,
                     const float* bias, bool accumulates, ir::Bounds bounds = {}) {
  for (int64_t row = 0; row < left.rows; row += kBlockRows) {
    const Floats rows = near_rows(left.some_rows(row, std::min(kBlockRows, left.rows - row)), end - begin);
    for (int64_t index = begin; index < end; ++index) {
      const auto [panel, upcoming] = piece_at(index);
      PanelMatmul{.left = rows,
                  .right = panel.data,
                  .right_stride = panel.stride,
                  .out = out.at(row, panel.first),
                  .out_stride = out.row_stride,
                  .columns = panel.columns,
                  .accumulates = accumulates,
                  .bias = bias != nullptr ? bias + panel.first : nullptr,
                  .bounds = bounds,
                  .upcoming = row == 0 ? upcoming : nullptr}
          .run();
    }
  }
}

// A model's weights do not stay in cache from call to call, so each piece is fetched during the work on an earlier one.
void multiply_packed(const Floats& left, const Panels& right, int64_t begin, int64_t end, const Floats& out,
                     const float* bias, ir::Bounds bounds) {
  // For one block of rows, the panels are read only once, and best in the order in which they lie.
  const bool is_one_block = left.rows <= 6;
  const int64_t steps = is_one_block ? 1 : ceil_div(left.columns, kMostDepth);
  const int64_t chunk = left.rows <= kBlockRows ? 1 : kBlockFloats / (ceil_div(left.columns, steps) * panel_width());
  for (int64_t index = begin; index < end; index += chunk) {
    for (int64_t step = 0; step < steps; ++step) {
      const auto [first, depth] = share(left.columns, step, steps);
      const bool is_last = step + 1 == steps;
      const auto piece_at = [&, first = first, depth = depth](int64_t each) {
        Piece piece{right[each]};
        piece.panel.data += first * piece.panel.stride;
        const int64_t next = each + (steps > 1 ? chunk : 1);
        if (!is_last) piece.upcoming = piece.panel.data + depth * piece.panel.stride;
        if (is_last && next < end && !is_one_block) piece.upcoming = right[next].data;
        return piece;
      };
      multiply_panels(left.some_columns(first, depth), piece_at, index, std::min(index + chunk, end), out, bias,
                      step > 0, is_last ? bounds : ir::Bounds());
    }
  }
}

void multiply_unpacked(const Job& job) {
  const auto& [left, right, out, bias] = job;
  // Packing costs more than it saves for few rows, or for a matrix that is much like a panel already.
  const bool has_few_rows = left.rows <= 12;
  const bool may_stay =
      right.column_stride == 1 && right.row_stride > 0 && (has_few_rows || right.row_stride <= 2 * panel_width());
  const int64_t steps = ceil_div(left.columns, may_stay && right.row_stride > 512 ? 64 : kMostDepth);
  const int64_t most_columns = kBlockFloats / ceil_div(left.columns, steps) / panel_width() * panel_width();
  const int64_t chunks =
      ceil_div(right.columns, left.rows <= kBlockRows && right.column_stride != 1 ? panel_width() : most_columns);

  for (int64_t chunk = 0; chunk < chunks; ++chunk) {
    const auto [column, columns] = share(right.columns, chunk, chunks, vector_lanes());
    for (int64_t step = 0; step < steps; ++step) {
      const auto [first, depth] = share(left.columns, step, steps);
      const Floats block = right.some_rows(first, depth).some_columns(column, columns);
      const Panels panels(depth, columns, per_thread<Blocks>().right.data());
      const auto stays = [&](const Panels::Panel& panel) { return may_stay && panel.columns == panel.stride; };
      for (int64_t index = 0; index < panels.count(); ++index) {
        if (!stays(panels[index])) panels.pack(block, 0, index);
      }
      const auto piece_at = [&](int64_t index) -> Piece {
        const Panels::Panel panel = panels[index];
        return {stays(panel) ? Panels::Panel{panel.first, panel.columns, block.row_stride, block.at(0, panel.first)}
                             : panel};
      };
      multiply_panels(left.some_columns(first, depth), piece_at, 0, panels.count(), out.some_columns(column, columns),
                      bias != nullptr ? bias + column : nullptr, step > 0);
    }
  }
}

/// Whether `left · right'` is best done as dot products, if need be on a copy of `right`.
bool suits_dots(const Floats& left, const Floats& right) {
  return right.rows <= kMostForDots && left.column_stride == 1 && left.columns >= 2 * right.rows &&
         (right.column_stride == 1 || right.rows * whole_vectors(right.columns) <= kBlockFloats);
}

void multiply_by_dots(const Floats& left, Floats right, const Floats& out) {
  if (right.column_stride != 1) {
    const Floats copy{per_thread<Blocks>().right.data(), right.rows, right.columns, whole_vectors(right.columns)};
    pack_rows(right, copy.data, copy.row_stride);
    right = copy;
  }
  multiply_rows(left, right, out);
}

void multiply_alone(const Job& job) {
  const auto& [left, right, out, bias] = job;
  // A single column is also a single row, which wastes no lanes.
  if (out.columns == 1 && out.rows > 1 && out.row_stride == 1 && left.row_stride == 1 && bias == nullptr)
    return multiply_unpacked({right.transposed(), left.transposed(), {out.data, 1, out.rows, out.rows}, nullptr});
  const bool by_columns = suits_dots(left, right.transposed());
  if (!by_columns && !suits_dots(right.transposed(), left)) return multiply_unpacked(job);
  by_columns ? multiply_by_dots(left, right.transposed(), out)
             : multiply_by_dots(right.transposed(), left, out.transposed());
  for (int64_t row = 0; bias != nullptr && row < out.rows; ++row) {
    for (int64_t column = 0; column < out.columns; ++column) *out.at(row, column) += bias[column];
  }
}

int threads_for(const Job& job) {
  const int64_t work = (job.left.rows + 8) * job.right.rows * ceil_div(job.right.columns, vector_lanes());
  return work < kWorkPerThread / 2 ? 1 : available_threads();
}

void multiply_together(const Job& job, Runner& runner) {
  const int threads = threads_for(job);
  if (threads == 1) {
    const FlushSubnormals flush;
    return multiply_alone(job);
  }
  const Partition parts = partition_matmul({job.out.rows, job.out.columns, job.left.columns, vector_lanes(),
                                            vector_lanes(), job.right.column_stride == 1 ? 0.5 : 0.8, true},
                                           threads);
  const Floats& out = job.out;
  const View totals = parts.depth > 1 ? runner.scratch(DType::f32, {parts.depth - 1, out.rows, out.columns}) : View();
  parallel_for(parts.count(), kWorkPerThread, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      const int64_t layer = part / parts.columns / parts.rows;
      const auto [column, columns] = share(out.columns, part % parts.columns, parts.columns, vector_lanes());
      const auto [row, rows] = share(out.rows, part / parts.columns % parts.rows, parts.rows);
      const auto [first, depth] = share(job.left.columns, layer, parts.depth);
      const Floats own = layer == 0 ? out : Floats::of(totals.select(0, layer - 1));
      multiply_alone({job.left.some_rows(row, rows).some_columns(first, depth),
                      job.right.some_rows(first, depth).some_columns(column, columns),
                      own.some_rows(row, rows).some_columns(column, columns),
                      layer == 0 && job.bias != nullptr ? job.bias + column : nullptr});
    }
  });
  if (parts.depth > 1) add_parts(totals, View::dense(out.data, DType::f32, {out.rows, out.columns}));
}

void multiply_together(const Job& job, const Panels& right, ir::Bounds bounds) {
  const Partition parts = partition_matmul(
      {job.out.rows, job.out.columns, job.left.columns, vector_lanes(), panel_width(), 0.25, false}, threads_for(job));
  parallel_for(parts.count(), kWorkPerThread, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      const auto [panel, panels] = share(right.count(), part % parts.columns, parts.columns);
      const auto [row, rows] = share(job.out.rows, part / parts.columns, parts.rows);
      multiply_packed(job.left.some_rows(row, rows), right, panel, panel + panels, job.out.some_rows(row, rows),
                      job.bias, bounds);
    }
  });
}

void multiply_batch(const ir::Matmul& matmul, const float* bias, Runner& runner) {
  const auto job_at = [&](int64_t index) {
    const auto matrix = [&](const View& view) {
      Floats one = Floats::of(view);
      one.data += index * view.strides[0];
      return one;
    };
    return Job{matrix(matmul.a), matrix(matmul.b), matrix(matmul.out), bias};
  };
  // What does not divide among the threads is shared by them, matrix by matrix.
  const int64_t batch = matmul.out.shape[0];
  const int64_t cost = (matmul.out.shape[1] + 8) * matmul.b.shape[1] * ceil_div(matmul.b.shape[2], vector_lanes());
  const int64_t shared = cost > 16 * kWorkPerThread ? batch % available_threads() : 0;
  parallel_for(batch - shared, cost, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) multiply_alone(job_at(index));
  });
  for (int64_t index = batch - shared; index < batch; ++index) {
    Runner own(runner.backend());
    multiply_together(job_at(index), own);
  }
}

/// Whether the transposed matmul would fill its vectors much better.
bool is_better_transposed(const Job& job) {
  const auto& [left, right, out, bias] = job;
  return left.row_stride == 1 && bias == nullptr && out.columns > 1 && left.columns >= 32 &&
         3 * whole_vectors(out.rows) * out.columns < 2 * whole_vectors(out.columns) * out.rows;
}

}  // namespace

Panels packed_panels(const View& right, Runner& runner) {
  const Panels layout(right.shape[0], right.shape[1]);
  const auto pack = [&](Runner& packer, std::byte* memory) {
    const Floats from = Floats::of(right.dtype == DType::f32 ? right : staged_input(packer, right, DType::f32, {0, 1}));
    parallel_for(layout.count(), from.rows * panel_width() / 2, [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) layout.at(memory).pack(from, 0, index);
    });
  };
  return layout.at(runner.packed(right, kPanels, layout.bytes(), std::ref(pack)));
}

void multiply(const Floats& left, const Panels& right, const Floats& out) {
  multiply_packed(left, right, 0, right.count(), out, nullptr, {});
}

void packed_gemm(const ir::Matmul& matmul, ir::Bounds bounds, Runner& runner) {
  multiply_together(job_of(matmul, runner), packed_panels(matmul.b, runner), bounds);
}

void gemm(const ir::Matmul& matmul, Runner& runner) {
  if (reads_packed_weight(matmul)) return packed_gemm(matmul, {}, runner);
  const Job job = job_of(matmul, runner);
  if (matmul.out.shape.size() == 3) return multiply_batch(matmul, job.bias, runner);
  if (!is_better_transposed(job)) return multiply_together(job, runner);
  const View turned = runner.scratch(DType::f32, {job.out.columns, job.out.rows});
  multiply_together({job.right.transposed(), job.left.transposed(), Floats::of(turned), nullptr}, runner);
  runner.copy(turned.transposed(), matmul.out);
}

bool reads_packed_weight(const ir::Matmul& matmul) {
  const auto& [left, right, bias, out] = matmul;
  if (right.packs == nullptr || out.shape.size() != 2) return false;
  // A few rows wait for a large weight to come from memory, whatever its layout, so a copy would only take room.
  const bool only_streams = left.shape[0] <= kMostForDots && right.dense_bytes() > kLargeWeightBytes;
  return right.dtype != DType::f32 || (right.shape[1] > kMostForDots && !only_streams);
}

void add_parts(const View& parts, const View& total) {
  const int64_t count = total.shape.numel();
  constexpr int64_t kPiece = 1024;
  parallel_for(ceil_div(count, kPiece), kPiece * parts.shape[0], [&](int64_t begin, int64_t end) {
    for (int64_t first = begin * kPiece; first < std::min(end * kPiece, count); first += kPiece) {
      float* sums = total.as<float>() + first;
      const int64_t length = std::min(kPiece, count - first);
      for (int64_t part = 0; part < parts.shape[0]; ++part) {
        const float* terms = parts.as<float>() + part * parts.strides[0] + first;
#pragma omp simd
        for (int64_t index = 0; index < length; ++index) sums[index] += terms[index];
      }
    }
  });
}

}  // namespace spool::cpu
