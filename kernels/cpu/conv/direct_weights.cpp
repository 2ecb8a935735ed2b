#include <algorithm>
#include <vector>

#include "kernels/cpu/conv/bands.h"
#include "kernels/cpu/conv/direct.h"
#include "kernels/cpu/gemm/gemm.h"
#include "kernels/cpu/gemm/partition.h"
#include "kernels/cpu/threads.h"

// The gradient for the weight, transposed, is a matmul over all pixels. Its left-hand matrix has a row for each tap and
// input channel, which is read from the images, and its right-hand one is the output's gradient.

namespace spool::cpu {
namespace {

constexpr int64_t kMostPixels = 256;

class WeightGradient {
 public:
  explicit WeightGradient(const ir::Convolution& convolution)
      : window_(convolution.window),
        images_(convolution.input),
        given_(convolution.output),
        inputs_(convolution.weight.shape[1]),
        outputs_(given_.shape[1] / window_.groups),
        rows_(convolution.weight.shape.numel() / given_.shape[1]) {}

  void run(const View& weight, Runner& runner) const {
    const int64_t pixels = given_.shape.numel() / given_.shape[1];
    const int threads = pixels * rows_ * whole_vectors(given_.shape[1]) < 8 * kWorkPerThread ? 1 : available_threads();
    Partition parts =
        partition_matmul({rows_, panels() * panel_width(), pixels, vector_lanes(), panel_width(), 0.5, true}, threads);
    const Banding banding(window_, images_, kMostPixels, static_cast<int>(parts.depth));
    parts.depth = std::min(parts.depth, banding.units());

    const View totals = runner.scratch(DType::f32, {parts.depth, rows_, given_.shape[1]});
    parallel_for(parts.count(), kWorkPerThread, [&](int64_t begin, int64_t end) {
      for (int64_t part = begin; part < end; ++part) {
        const int64_t layer = part / parts.columns / parts.rows;
        sum_part(banding, share(banding.units(), layer, parts.depth),
                 share(rows_, part / parts.columns % parts.rows, parts.rows),
                 share(panels(), part % parts.columns, parts.columns), Floats::of(totals.select(0, layer)));
      }
    });
    if (parts.depth > 1) add_parts(totals.narrow(0, 1, parts.depth - 1), totals.select(0, 0));
    runner.copy(totals.select(0, 0).transposed(), View::dense(weight.data, DType::f32, {given_.shape[1], rows_}));
  }

 private:
  using Range = std::pair<int64_t, int64_t>;  ///< A start and a length.

  int64_t panels() const { return window_.groups * Panels(1, outputs_).count(); }

  void sum_part(const Banding& banding, Range units, Range rows, Range panels, const Floats& totals) const {
    Runner own(cpu_backend());
    BandInput input(window_, images_, banding, own);
    float* packed = own.scratch(DType::f32, {banding.most_lines() * banding.most_columns(), panel_width()}).as<float>();
    std::vector<int64_t> taps;
    for (int64_t row = rows.first; row < rows.first + rows.second; ++row) {
      const auto tap = static_cast<int>(row / inputs_);
      taps.push_back(input.tap(tap / window_.width.kernel, tap % window_.width.kernel) + row % inputs_);
    }

    const Panels of_group(0, outputs_);
    bool accumulates = false;
    banding.for_each(units.first, units.first + units.second, [&](const Band& band) {
      input.load(band);
      const int64_t channels = given_.shape[1];
      const Floats given{given_.as<float>() + (band.first_line * window_.width.output + band.first_column) * channels,
                         band.pixels(), channels, channels};
      for (int64_t index = panels.first; index < panels.first + panels.second; ++index) {
        const int64_t group = index / of_group.count();
        const Panels::Panel panel = of_group[index % of_group.count()];
        const int64_t channel = group * outputs_ + panel.first;
        const bool is_panel = panel.columns == channels && panel.stride == channels;
        if (!is_panel) pack_rows(given.some_columns(channel, panel.columns), packed, panel.stride);
        PanelMatmul{.left = {input.data() + group * inputs_, rows.second, band.columns, 0, input.window_stride()},
                    .right = is_panel ? given.data : packed,
                    .right_stride = panel.stride,
                    .out = totals.at(rows.first, channel),
                    .out_stride = totals.row_stride,
                    .columns = panel.columns,
                    .accumulates = accumulates,
                    .left_rows = taps.data(),
                    .segments = input.lines()}
            .run();
      }
      accumulates = true;
    });
  }

  const Window& window_;
  const View& images_;
  const View& given_;
  int64_t inputs_;  ///< Of a group, as are the outputs.
  int64_t outputs_;
  int64_t rows_;
};

}  // namespace

void direct_weight_gradient(const ir::Convolution& convolution, Runner& runner) {
  WeightGradient(convolution).run(convolution.weight, runner);
}

}  // namespace spool::cpu
