#include "kernels/cpu/conv/direct.h"

#include <algorithm>
#include <vector>

#include "kernels/cpu/conv/bands.h"
#include "kernels/cpu/gemm/panel.h"
#include "kernels/cpu/gemm/partition.h"
#include "kernels/cpu/pack_layouts.h"
#include "kernels/cpu/threads.h"
#include "src/ir/staging.h"

// The output, and the gradient for the input. A row of the left-hand matrix is the input under one window, which is a
// few segments of memory. Without a stride, the gradient is the same with the filters flipped. With one, each pixel of
// the output's gradient adds its share to the pixels under its window.

namespace spool::cpu {
namespace {

constexpr int64_t kMostPixels = 768;
constexpr int64_t kMostDepth = 512;

/// Equal matrices, packed one after the other: one for each group, or for each group and run of taps.
class PackedWeights {
 public:
  /// `fill(matrix, index, panel, filters)` packs one panel of one from the weight, which is [outputs, taps * inputs of
  /// a group].
  template <class Fill>
  PackedWeights(const View& weight, PackLayout layout, const Panels& each, int64_t count, Runner& runner, Fill fill)
      : each_(each) {
    const auto pack = [&](Runner& packer, std::byte* memory) {
      memory_ = memory;
      const int64_t size = weight.shape.numel() / weight.shape[0];
      const Floats filters{staged_input(packer, weight, DType::f32, channels_last()).as<float>(), weight.shape[0], size,
                           size};
      parallel_for(count * each.count(), static_cast<int64_t>(each.bytes()) / each.count() / 8,
                   [&](int64_t begin, int64_t end) {
                     for (int64_t task = begin; task < end; ++task)
                       fill((*this)[task / each.count()], task / each.count(), task % each.count(), filters);
                   });
    };
    memory_ = runner.packed(weight, layout + kPackLayouts * count, count * each.bytes(), std::ref(pack));
  }

  Panels operator[](int64_t index) const { return each_.at(memory_ + index * each_.bytes()); }
  int64_t panels() const { return each_.count(); }

 private:
  Panels each_;
  std::byte* memory_ = nullptr;
};

/// How many taps along a line are neighbours in memory.
int joined_taps(const Window& window) {
  return window.groups == 1 && window.width.dilation == 1 ? window.width.kernel : 1;
}

/// Computes each pixel of `to` from the window over `from`.
class Gathering {
 public:
  Gathering(const Window& window, const View& from, const View& to, const PackedWeights& weights, const float* bias,
            ir::Bounds bounds = {})
      : window_(window),
        from_(from),
        to_(to),
        weights_(weights),
        bias_(bias),
        bounds_(bounds),
        inputs_(from.shape[1] / window.groups),
        outputs_(to.shape[1] / window.groups) {}

  void run() const {
    const int64_t pixels = to_.shape.numel() / to_.shape[1];
    const int64_t depth = inputs_ * window_.height.kernel * window_.width.kernel;
    const int64_t panels = window_.groups * weights_.panels();
    const int threads = pixels * depth * panels < kWorkPerThread / 4 ? 1 : available_threads();
    Partition parts =
        partition_matmul({pixels, panels * panel_width(), depth, vector_lanes(), panel_width(), 0.25, false}, threads);
    const Banding banding(window_, from_, kMostPixels, static_cast<int>(parts.rows));
    if (banding.units() < parts.rows) parts = {banding.units(), std::min(threads / banding.units(), panels)};

    parallel_for(parts.count(), kWorkPerThread, [&](int64_t begin, int64_t end) {
      Runner own(cpu_backend());
      BandInput input(window_, from_, banding, own);
      const std::vector<int64_t> segments = segments_of(input);
      std::vector<int64_t> windows;
      for (int64_t part = begin; part < end; ++part) {
        const auto [unit, units] = share(banding.units(), part / parts.columns, parts.rows);
        const auto [panel, count] = share(panels, part % parts.columns, parts.columns);
        banding.for_each(unit, unit + units, [&, panel = panel, count = count](const Band& band) {
          input.load(band);
          windows.clear();
          for (const int64_t line : input.lines()) {
            for (int64_t column = 0; column < band.columns; ++column)
              windows.push_back(line + column * input.window_stride());
          }
          for (int64_t index = panel; index < panel + count; ++index) multiply(band, input, windows, segments, index);
        });
      }
    });
  }

 private:
  std::vector<int64_t> segments_of(const BandInput& input) const {
    std::vector<int64_t> segments;
    for (int row = 0; row < window_.height.kernel; ++row) {
      for (int column = 0; column < window_.width.kernel; column += joined_taps(window_))
        segments.push_back(input.tap(row, column));
    }
    return segments;
  }

  void multiply(const Band& band, const BandInput& input, std::span<const int64_t> windows,
                std::span<const int64_t> segments, int64_t index) const {
    const int64_t group = index / weights_.panels();
    const Panels::Panel panel = weights_[group][index % weights_.panels()];
    const int64_t channel = group * outputs_ + panel.first;
    const int64_t length = joined_taps(window_) * inputs_;
    float* out =
        to_.as<float>() + (band.first_line * window_.width.output + band.first_column) * to_.shape[1] + channel;
    // Only as many segments at a time as leave their part of the panel in cache.
    const int64_t steps = ceil_div(std::ssize(segments), std::max<int64_t>(kMostDepth / length, 1));
    for (int64_t step = 0; step < steps; ++step) {
      const auto [first, count] = share(std::ssize(segments), step, steps);
      PanelMatmul{.left = {input.data() + group * inputs_, band.pixels(), length, 0},
                  .right = panel.data + first * length * panel.stride,
                  .right_stride = panel.stride,
                  .out = out,
                  .out_stride = to_.shape[1],
                  .columns = panel.columns,
                  .accumulates = step > 0,
                  .bias = bias_ != nullptr ? bias_ + channel : nullptr,
                  .bounds = step + 1 == steps ? bounds_ : ir::Bounds(),
                  .upcoming = panel.data + (first + count) * length * panel.stride,
                  .left_rows = windows.data(),
                  .segments = segments.subspan(first, count)}
          .run();
    }
  }

  const Window& window_;
  const View& from_;
  const View& to_;
  const PackedWeights& weights_;
  const float* bias_;
  ir::Bounds bounds_;
  int64_t inputs_;
  int64_t outputs_;
};

/// The gradient for the input of a strided convolution. Each thread owns some lines of it, and adds to them in a copy
/// that has room for the padding.
class Scattering {
 public:
  Scattering(const ir::Convolution& convolution, Runner& runner)
      : window_(convolution.window),
        result_(convolution.input),
        given_(convolution.output),
        channels_(result_.shape[1]),
        inputs_(channels_ / window_.groups),
        outputs_(given_.shape[1] / window_.groups),
        runs_(window_.width.kernel / joined_taps(window_)),
        line_stride_(
            std::max<int64_t>(int64_t{window_.width.output - 1} * window_.width.stride + window_.width.extent(),
                              window_.width.padding + window_.width.input) *
            channels_),
        weights_(convolution.weight, kScatterPanels, {outputs_, joined_taps(window_) * inputs_},
                 window_.height.kernel * runs_ * window_.groups, runner,
                 [&](const Panels& panels, int64_t index, int64_t panel, const Floats& filters) {
                   const int64_t length = joined_taps(window_) * inputs_;
                   panels.pack(filters.some_rows(index % window_.groups * outputs_, outputs_)
                                   .some_columns(index / window_.groups * length, length),
                               0, panel);
                 }) {}

  void run() const {
    const int64_t lines = result_.shape[0] * window_.height.input;
    const int64_t wanted =
        std::max<int64_t>(ceil_div(96, window_.width.output) * window_.height.stride, (32 << 10) / line_stride_);
    const int64_t cost =
        given_.shape.numel() / lines * window_.height.kernel * window_.width.kernel * whole_vectors(inputs_) / 16;
    parallel_for(lines, cost + line_stride_, [&](int64_t begin, int64_t end) {
      Runner own(cpu_backend());
      const int64_t bands = ceil_div(end - begin, wanted);
      float* sums = own.scratch(DType::f32, {ceil_div(end - begin, bands), line_stride_}).as<float>();
      for (int64_t band = 0; band < bands; ++band) {
        const auto [first, count] = share(end - begin, band, bands);
        compute_lines(begin + first, count, sums);
      }
    });
  }

 private:
  void compute_lines(int64_t first, int64_t count, float* sums) const {
    const auto& [height, width, groups, unused] = window_;
    std::fill_n(sums, count * line_stride_, 0.0F);
    std::vector<int64_t> from;
    std::vector<int64_t> to;
    for (int row = 0; row < height.kernel; ++row) {
      from.clear();
      to.clear();
      for (int64_t image = first / height.input; image * height.input < first + count; ++image) {
        // The line that this row of the window lies on at the image's first window, counted from `first`.
        const int64_t start = image * height.input - first;
        const int64_t shift = start + int64_t{row} * height.dilation - height.padding;
        const int64_t end = std::min(start + height.input, count);
        for (int64_t window = ceil_div(std::max<int64_t>(std::max<int64_t>(start, 0) - shift, 0), height.stride);
             window < height.output && shift + window * height.stride < end; ++window) {
          for (int64_t column = 0; column < width.output; ++column) {
            from.push_back(((image * height.output + window) * width.output + column) * given_.shape[1]);
            to.push_back((shift + window * height.stride) * line_stride_ + column * width.stride * channels_);
          }
        }
      }
      for (int64_t index = 0; index < runs_ * groups && !from.empty(); ++index)
        add_taps(row, index / groups, index % groups, from, to, sums);
    }
    const int64_t length = width.input * channels_;
    for (int64_t line = 0; line < count; ++line)
      std::copy_n(sums + line * line_stride_ + width.padding * channels_, length,
                  result_.as<float>() + (first + line) * length);
  }

  void add_taps(int row, int64_t run, int64_t group, std::span<const int64_t> from, std::span<const int64_t> to,
                float* sums) const {
    const Panels panels = weights_[(row * runs_ + run) * window_.groups + group];
    for (int64_t index = 0; index < panels.count(); ++index) {
      const Panels::Panel panel = panels[index];
      PanelMatmul{.left = {given_.as<float>() + group * outputs_, std::ssize(from), outputs_, 0},
                  .right = panel.data,
                  .right_stride = panel.stride,
                  .out = sums + run * window_.width.dilation * channels_ + group * inputs_ + panel.first,
                  .out_stride = 0,
                  .columns = panel.columns,
                  .accumulates =
                      window_.height.extent() > window_.height.stride || window_.width.extent() > window_.width.stride,
                  .left_rows = from.data(),
                  .out_rows = to.data()}
          .run();
    }
  }

  const Window& window_;
  const View& result_;
  const View& given_;
  int64_t channels_;
  int64_t inputs_;
  int64_t outputs_;
  int64_t runs_;  ///< Of joined taps, in a line of the window.
  int64_t line_stride_;
  PackedWeights weights_;
};

/// The same convolution of images that are one line, with their height and width swapped.
ir::Convolution upright(ir::Convolution convolution) {
  std::swap(convolution.window.height, convolution.window.width);
  for (View* view : {&convolution.input, &convolution.weight, &convolution.output}) *view = view->transposed();
  return convolution;
}

}  // namespace

void convolve_directly(const ir::Convolution& convolution, Runner& runner) {
  const Window& window = convolution.window;
  const View& weight = convolution.weight;
  const int64_t inputs = weight.shape[1];
  const int64_t outputs = weight.shape[0] / window.groups;
  const int64_t taps = weight.shape[2] * weight.shape[3];
  if (convolution.pass == ir::ConvolutionPass::output) {
    const auto fill = [&](const Panels& panels, int64_t group, int64_t panel, const Floats& filters) {
      panels.pack(filters.some_rows(group * outputs, outputs).transposed(), 0, panel);
    };
    const PackedWeights weights(weight, kTapPanels, {taps * inputs, outputs}, window.groups, runner, fill);
    return Gathering(window, convolution.input, convolution.output, weights, convolution.bias.as<float>(),
                     convolution.bounds)
        .run();
  }
  // With few input channels, scattering fills the vectors with several taps.
  const bool has_few_inputs = inputs <= std::max<int64_t>(vector_lanes() / 2, 4) && joined_taps(window) > 1;
  const bool scatters = window.height.stride > 1 || window.width.stride > 1 || has_few_inputs;
  if (scatters) {
    // Threads share out lines, so a few long signals are taken as columns.
    const bool has_few_lines = window.height.input == 1 && window.height.kernel == 1 && window.height.padding == 0 &&
                               convolution.input.shape[0] % available_threads() != 0 && inputs >= vector_lanes();
    return Scattering(has_few_lines ? upright(convolution) : convolution, runner).run();
  }

  const auto fill = [&](const Panels& panels, int64_t group, int64_t panel, const Floats& filters) {
    for (int64_t tap = 0; tap < taps; ++tap)
      panels.pack(filters.some_rows(group * outputs, outputs).some_columns((taps - 1 - tap) * inputs, inputs),
                  tap * outputs, panel);
  };
  const PackedWeights weights(weight, kFlippedPanels, {taps * outputs, inputs}, window.groups, runner, fill);
  Gathering({flipped(window.height), flipped(window.width), window.groups}, convolution.output, convolution.input,
            weights, nullptr)
      .run();
}

}  // namespace spool::cpu
