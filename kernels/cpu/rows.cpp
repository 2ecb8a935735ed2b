#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "kernels/cpu/gemm/gemm.h"
#include "kernels/cpu/generators.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/threads.h"
#include "src/ir/rows_builder.h"
#include "src/runtime/pack_cache.h"

// Each thread takes an equal run of the rows, the same one in every kernel of that many rows, and puts it through all
// the stages a block at a time. So the threads meet once for the whole kernel. A stage is an ordinary kernel, prepared
// for the size of a block.

namespace spool::cpu {
namespace {

constexpr int64_t kBlockBytes = 256 << 10;
constexpr int64_t kWorkspaceBytes = 64 << 10;

/// The fewest rows on which a stage is efficient.
int64_t fewest_rows(const ir::Kernel& stage, int64_t count) {
  constexpr int64_t kMatmulRows = 48;
  constexpr int64_t kPixels = 512;
  if (stage.is<ir::Matmul>() || stage.is<ir::IntegerMatmul>()) {
    const int64_t passes = stage.weight()->dense_bytes() > 2 * kBlockBytes ? 2 : 1;
    return ceil_div(passes * kMatmulRows * count, ir::stage_extent(stage));
  }
  const auto* convolution = stage.as<ir::Convolution>();
  return convolution != nullptr
             ? ceil_div(kPixels * count * convolution->output.shape[1], convolution->output.shape.numel())
             : 1;
}

/// How the rows are cut: among the workers, and each one's share into blocks.
struct Blocking {
  Blocking(const ir::Rows& rows, int threads) : count(rows.count), threads(threads) {
    int64_t fewest = 1;
    for (const ir::Kernel& stage : rows.stages) fewest = std::max(fewest, fewest_rows(stage, count));
    // With too few rows to go round, there is one block, and the threads share each stage.
    const int64_t most = ceil_div(count, threads);
    if (2 * most < fewest || 6 * most * threads > 7 * count) return;
    workers = threads;
    unit = rows.row_bytes < 1024 && most >= 256 ? 16 : 1;
    const int64_t longest = ceil_div(ceil_div(count, unit), workers) * unit;
    const int64_t wanted = std::max(fewest, kBlockBytes / rows.row_bytes);
    block_rows = ceil_div(ceil_div(longest, std::max<int64_t>((longest + wanted / 2) / wanted, 1)), unit) * unit;
  }

  std::pair<int64_t, int64_t> rows_of(int64_t worker) const { return share(count, worker, workers, unit); }

  int64_t blocks_before(int64_t end) const {
    int64_t blocks = 0;
    for (int64_t worker = 0; worker < end; ++worker) blocks += ceil_div(rows_of(worker).second, block_rows);
    return blocks;
  }

  int64_t count;
  int threads;
  int64_t workers = 1;
  int64_t unit = 1;
  int64_t block_rows = count;
};

const ir::Reduction* reduction_across_rows(const ir::Kernel& stage) {
  const auto* reduction = stage.as<ir::Reduction>();
  return reduction != nullptr && !ir::has_rows(stage, reduction->operands.back()) ? reduction : nullptr;
}

/// Where a stage's operand is, for any block.
struct Source {
  enum class Kind : std::uint8_t { fixed, rows, local, partials };

  Kind kind;
  View view;           ///< For partials, those of all blocks.
  int64_t step = 0;    ///< In bytes, from one row to the next or, for partials, from one block to the next.
  int64_t offset = 0;  ///< Of a local, within its worker's memory.
};

/// What one run shares among its workers.
class Run {
 public:
  Run(const ir::Rows& rows, const Blocking& blocking, Runner& runner) : rows_(rows) {
    for (const ir::Kernel& stage : rows.stages) add_sources(stage, blocking.blocks_before(blocking.workers), runner);
    std::vector<int64_t> starts;
    for (const int64_t bytes : rows.local_row_bytes) {
      starts.push_back(worker_bytes_);
      worker_bytes_ += ceil_div(bytes * blocking.block_rows, 64) * 64;
    }
    for (const auto& [stage, operand, buffer, offset] : rows.locals) {
      Source& source = sources_[stage][operand];
      source.kind = Source::Kind::local;
      source.offset = starts[buffer] + offset;
    }
    memory_ = runner.allocate(blocking.workers * worker_bytes_);
  }

  std::byte* memory_of(int64_t worker) const { return memory_ + worker * worker_bytes_; }
  const std::vector<Source>& sources(std::size_t stage) const { return sources_[stage]; }

  void add_up_partials(Runner& runner) const {
    for (std::size_t stage = 0; stage < sources_.size(); ++stage) {
      Views partials;
      for (const Source& source : sources_[stage]) {
        if (source.kind == Source::Kind::partials) partials.push_back(source.view);
      }
      if (!partials.empty()) runner.emit(rows_.stages[stage].as<ir::Reduction>()->of_partials(partials));
    }
  }

 private:
  void add_sources(const ir::Kernel& stage, int64_t blocks, Runner& runner) {
    std::vector<Source>& own = sources_.emplace_back();
    stage.for_each_operand([&](const View& view, ir::Access access) {
      if (ir::has_rows(stage, view)) {
        own.push_back({Source::Kind::rows, view, view.shape[0] / rows_.count * view.strides[0] * size_of(view.dtype)});
      } else if (access == ir::Access::read || !view.present()) {
        own.push_back({Source::Kind::fixed, view});
        if (&view == stage.weight() && blocks > 1) pack_once(stage, own.back().view, runner);
      } else {
        Shape shape = view.shape;
        shape[0] = blocks;
        const View partials = runner.scratch(stage.as<ir::Reduction>()->total_dtype(), shape);
        own.push_back({Source::Kind::partials, partials, partials.strides[0] * size_of(partials.dtype)});
      }
    });
  }

  // A matmul's weight is packed here, by all the threads, and any other by the first that needs it.
  void pack_once(const ir::Kernel& stage, View& weight, Runner& runner) {
    if (weight.packs == nullptr) weight.packs = &packs_.emplace(weight.dense_bytes());
    if (const auto* matmul = stage.as<ir::Matmul>();
        matmul != nullptr && reads_packed_weight({matmul->a, weight, {}, matmul->out})) {
      packed_panels(weight, runner);
    }
  }

  const ir::Rows& rows_;
  std::vector<std::vector<Source>> sources_;
  std::optional<PackCache> packs_;
  int64_t worker_bytes_ = kWorkspaceBytes;  ///< The workspace comes first, and then the locals.
  std::byte* memory_ = nullptr;
};

/// The stages, prepared for a number of rows.
class Block {
 public:
  void prepare_for(const ir::Rows& rows, int64_t count, const Run& run) {
    if (std::exchange(count_, count) == count) return;
    stages_.clear();
    for (const ir::Kernel& whole : rows.stages) {
      Stage& stage = stages_.emplace_back(Stage{whole, ir::stage_extent(whole) / rows.count});
      const Source* source = run.sources(stages_.size() - 1).data();
      stage.kernel.for_each_operand([&](View& view, ir::Access /*access*/) {
        if (source->kind == Source::Kind::partials) view = source->view.narrow(0, 0, 1);
        if (source->kind == Source::Kind::rows || source->kind == Source::Kind::local)
          view.shape[0] = count * stage.extent_of_a_row;
        ++source;
      });
      if (ir::Pointwise* call = stage.kernel.program()) call->shape[0] = count * stage.extent_of_a_row;
      if (reduction_across_rows(whole) != nullptr) stage.kernel.as<ir::Reduction>()->scale = 1;
    }
  }

  void run(const Run& run, int64_t first_row, int64_t block, std::byte* memory, Runner& runner) {
    for (std::size_t index = 0; auto& [kernel, extent_of_a_row, executable] : stages_) {
      const Source* source = run.sources(index++).data();
      kernel.for_each_operand([&](View& view, ir::Access /*access*/) {
        const auto& [kind, whole, step, offset] = *source++;
        if (kind == Source::Kind::fixed) {
          view.literal = whole.literal;
          view.packs = whole.packs;
        }
        view.data = kind == Source::Kind::local ? memory + offset
                                                : whole.data + (kind == Source::Kind::rows ? first_row : block) * step;
      });
      if (const auto* random = kernel.as<ir::Random>()) {
        RandomStream(random->seed, random->offset)
            .read(first_row * extent_of_a_row, random->out.shape[0], random->out.dtype, random->out.data);
      } else {
        if (!executable) executable = runner.backend().prepare(kernel, Runs::often);
        runner.run(executable, kernel);
      }
    }
  }

 private:
  struct Stage {
    ir::Kernel kernel;
    int64_t extent_of_a_row;
    Executable executable = nullptr;
  };

  int64_t count_ = 0;
  std::vector<Stage> stages_;
};

class RowsRunner {
 public:
  void operator()(const ir::Rows& rows, Runner& runner) {
    if (const int threads = available_threads(); !blocking_ || blocking_->threads != threads) {
      blocking_.emplace(rows, threads);
      blocks_.assign(blocking_->workers, {});
    }
    const Blocking& blocking = *blocking_;
    const Run run(rows, blocking, runner);
    for_each_worker(blocking.workers, [&](int64_t worker) {
      std::byte* memory = run.memory_of(worker);
      Runner own(runner.backend(), {memory, kWorkspaceBytes});
      const auto [first, count] = blocking.rows_of(worker);
      int64_t number = blocking.blocks_before(worker);
      for (int64_t done = 0; done < count; done += blocking.block_rows) {
        const int64_t size = std::min(blocking.block_rows, count - done);
        Block& block = blocks_[worker][size == blocking.block_rows ? 0 : 1];
        block.prepare_for(rows, size, run);
        block.run(run, first + done, number++, memory, own);
      }
    });
    run.add_up_partials(runner);
  }

 private:
  std::optional<Blocking> blocking_;
  std::vector<std::array<Block, 2>> blocks_;  ///< For each worker: a full block, and its last one.
};

}  // namespace

Executable prepare(const ir::Rows& /*like*/, Runs /*runs*/) { return executable<ir::Rows>(RowsRunner()); }

}  // namespace spool::cpu
