#include <algorithm>
#include <optional>
#include <vector>

#include "kernels/common/matrix.h"
#include "kernels/cpu/gemm/gemm.h"
#include "kernels/cpu/gemm/libraries.h"
#include "kernels/cpu/gemm/zero_points.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/pack_layouts.h"
#include "kernels/cpu/threads.h"
#include "src/runtime/pack_cache.h"

// The integers are multiplied as they are, a block of rows at a time, and the zero points are then taken out of the
// block's sums. That runs on oneDNN where it is exact, and elsewhere in f32, in pieces that f32 holds exactly.

namespace spool::cpu {
namespace {

/// oneDNN generates code for each shape, so any number of rows is made up of blocks of a few sizes.
int64_t block_for(int64_t rows_left, int64_t all_rows) {
  if (rows_left >= 48) return 48;
  return rows_left > 8 && all_rows >= 16 ? 16 : std::min<int64_t>(all_rows, 8);
}

void multiply_as_floats(const View& a, const View& b, const View& out, Runner& runner) {
  const int64_t most_depth = (1 << 24) / (255 * (b.dtype == DType::u8 ? 255 : 128));
  const int64_t steps = ceil_div(a.shape[1], most_depth);
  const View left = staged_input(runner, a, DType::f32, {0, 1});
  const View part = runner.scratch(DType::f32, out.shape);
  for (int64_t step = 0; step < steps; ++step) {
    const auto [first, depth] = share(a.shape[1], step, steps);
    packed_gemm({left.narrow(1, first, depth), b.narrow(0, first, depth), {}, part}, {}, runner);
    step == 0 ? runner.copy(part, out) : runner.map(Program::of(Formula::add), {out, part, out});
  }
}

void multiply_in_blocks(const View& a, const View& b, const View& out, const ZeroPoints& zero_points, bool is_tuned) {
  const int64_t rows = a.shape[0];
  for (int64_t done = 0; done < rows;) {
    // The last block may start early, and so compute some rows again.
    const int64_t count = block_for(rows - done, rows);
    const int64_t first = std::min(done, rows - count);
    const ir::Matmul block{a.narrow(0, first, count), b, {}, out.narrow(0, first, count)};
    Runner runner(cpu_backend());
    if constexpr (onednn::kIsBuilt) {
      if (is_tuned) onednn::Matmul()(block, runner);
    }
    if (!is_tuned) multiply_as_floats(block.a, b, block.out, runner);
    zero_points.subtract(block.a, block.out);
    done = first + count;
  }
}

const std::int32_t* column_sums_of(const View& b, Runner& runner) {
  const auto add_up = [&](Runner& packer, std::byte* memory) {
    const View sums = View::dense(memory, DType::i32, {b.shape[1]});
    packer.emit(ir::Reduction{{Program::identity(), DType::i64, b.shape, {b, sums}}});
  };
  return reinterpret_cast<std::int32_t*>(
      runner.packed(b, kColumnSums, b.shape[1] * sizeof(std::int32_t), std::ref(add_up)));
}

}  // namespace

void run(const ir::IntegerMatmul& matmul, Runner& runner) {
  const View a = Matrix(runner, staged_input(runner, matmul.a), DType::u8).view();
  View b = Matrix(runner, matmul.b, matmul.b.dtype).view();
  const auto [depth, columns] = std::pair(b.shape[0], b.shape[1]);
  std::optional<PackCache> own_packs;
  if (b.packs == nullptr) b.packs = &own_packs.emplace(b.dense_bytes());

  const bool is_tuned = on_onednn(DType::i8);
  const int shift = is_tuned && b.dtype == DType::u8 ? onednn::kUnsignedShift : 0;
  const std::int32_t* raw_sums = column_sums_of(b, runner);
  std::vector<std::int32_t> b_zero(columns);
  std::vector<std::int32_t> column_sums(columns);
  for (int64_t column = 0; column < columns; ++column) {
    const int64_t place = column * matmul.b_zero.strides[0];
    const int zero = b.dtype == DType::u8 ? int{matmul.b_zero.as<std::uint8_t>()[place]}
                                          : int{matmul.b_zero.as<std::int8_t>()[place]};
    b_zero[column] = zero - shift;
    column_sums[column] = static_cast<std::int32_t>(raw_sums[column] - depth * zero);
  }
  ZeroPoints zero_points{*matmul.a_zero.as<std::uint8_t>(), b_zero.data(), column_sums.data()};
  const std::vector<float> no_bias(matmul.scale.present() && !matmul.bias.present() ? columns : 0);
  zero_points.scale = staged_input(runner, matmul.scale).as<float>();
  zero_points.bias = matmul.bias.present() ? staged_input(runner, matmul.bias).as<float>() : no_bias.data();
  const View sums{matmul.out.data, DType::i32, matmul.out.shape, matmul.out.strides};

  // With few rows, the threads share each block instead.
  const int64_t rows = a.shape[0];
  const int64_t workers = rows >= 8 * available_threads() ? workers_for(rows / 8, depth * columns / 8) : 1;
  for_each_worker(workers, [&](int64_t worker) {
    const auto [first, count] = share(rows, worker, workers);
    multiply_in_blocks(a.narrow(0, first, count), b, sums.narrow(0, first, count), zero_points, is_tuned);
  });
}

}  // namespace spool::cpu
