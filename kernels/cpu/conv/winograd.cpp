#include "kernels/cpu/conv/winograd.h"

#include <algorithm>
#include <array>
#include <vector>

#include "kernels/cpu/conv/winograd_matrices.h"
#include "kernels/cpu/gemm/panel.h"
#include "kernels/cpu/pack_layouts.h"
#include "kernels/cpu/simd_targets.h"
#include "kernels/cpu/threads.h"
#include "src/ir/staging.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/conv/winograd.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/conv/winograd_planes-inl.h"

// 3x3 convolutions with up to four times fewer multiplications. The output is cut into square tiles. Transformed, the
// input under a tile has a value for each channel in each of 16 or 36 planes, and the convolution becomes one matmul
// over the channels in each plane. A thread transforms a block of tiles, multiplies, and transforms back while the
// block is in its cache. The input's gradient is the same with the filters flipped; the weight's gradient multiplies
// the transformed input and output instead, and transforms that back.

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {
namespace {

/// The widest panel that divides a multiple of a vector's lanes.
int64_t width_for(int64_t columns) { return std::min(columns & -columns, panel_width()); }

/// The order in which a weight is [inputs, 3, 3, outputs] in memory, where a flip swaps what those are.
Axes filter_order(bool flip) { return flip ? channels_last() : Axes{1, 2, 3, 0}; }

/// The weight as f32 in that order.
const float* filters_of(const View& weight, bool flip, Runner& runner) {
  const View layout{nullptr, DType::f32, weight.shape, dense_strides(weight.shape, filter_order(flip))};
  if (weight.dtype == DType::f32 && weight.is_dense(filter_order(flip))) return weight.as<float>();
  const auto pack = [&](Runner& packer, std::byte* memory) {
    packer.copy(weight, {memory, layout.dtype, layout.shape, layout.strides});
  };
  return reinterpret_cast<const float*>(
      runner.packed(weight, kFilters + (flip ? kPackLayouts : 0), layout.dense_bytes(), std::ref(pack)));
}

/// Dense f32 values, with zeros added to make the innermost axis whole cache lines.
const float* filled_up(Runner& runner, const View& values, int axis, const Axes& order) {
  Shape shape = values.shape;
  shape[axis] = whole_lines(shape[axis]);
  if (shape == values.shape) return staged_input(runner, values, DType::f32, order).as<float>();
  const View filled = runner.scratch(DType::f32, shape, order);
  runner.fill(filled, 0);
  runner.copy(values, filled.narrow(axis, 0, values.shape[axis]));
  return filled.as<float>();
}

template <int kTile>
class Winograd {
 public:
  /// `input` is read with `padding` around it.
  Winograd(const View& input, const View& output, int padding, ir::Bounds bounds, Runner& runner)
      : runner_(runner),
        input_(input),
        output_(output),
        padding_(padding),
        bounds_(bounds),
        inputs_(input.shape[1]),
        outputs_(whole_lines(output.shape[1])),
        down_(ceil_div(output.shape[2], kTile)),
        across_(ceil_div(output.shape[3], kTile)),
        tiles_(output.shape[0] * down_ * across_),
        width_(width_for(outputs_)),
        zeros_(std::max(inputs_, outputs_)) {}

  /// The transformed filters.
  Planes weights_of(const View& weight, bool flip) const {
    // Each panel of them is contiguous, since it streams in from a far cache.
    Planes weights(kPlanes, inputs_ * outputs_ / width_, width_, false);
    const auto pack = [&](Runner& packer, std::byte* memory) {
      const float* filters = filled_up(packer, weight, flip ? 1 : 0, filter_order(flip));
      weights.place(memory);
      parallel_for(inputs_, kPlanes * outputs_, [&](int64_t begin, int64_t end) HWY_ATTR {
        for (int64_t input = begin; input < end; ++input) {
          for (int64_t panel = 0; panel < outputs_ / width_; ++panel)
            transform_filter(filters, flip, input, panel * width_, weights, panel * inputs_ + input);
        }
      });
    };
    weights.place(runner_.packed(weight, (kTile == 2 ? kWinograd2 : kWinograd4) + (flip ? kPackLayouts : 0),
                                 weights.bytes(), std::ref(pack)));
    return weights;
  }

  /// `bias` may be null.
  void compute_output(const Planes& weights, const float* bias) {
    parallel_for(tiles_, work_per_tile(),
                 [&](int64_t begin, int64_t end) HWY_ATTR { convolve_tiles(weights, bias, begin, end); });
  }

  /// The same for few tiles: the filters are transformed piece by piece, and never leave the cache.
  void stream_output(const float* filters, bool flip, const float* bias) {
    constexpr int64_t kDepth = 32;
    const Planes from = transform_all<&Winograd::transform_input>(inputs_);
    parallel_for(outputs_ / width_, kWorkPerThread, [&](int64_t begin, int64_t end) HWY_ATTR {
      Runner own(cpu_backend());
      const Planes weights(own, kPlanes, kDepth, width_, false);
      const Planes to(own, kPlanes, tiles_, width_, false);
      std::vector<float> discarded(outputs_);
      for (int64_t column = begin * width_; column < end * width_; column += width_) {
        for (int64_t row = 0; bias != nullptr && row < tiles_; ++row)
          std::copy_n(bias + column, width_, to.at(kEvenPlane, row));
        for (int64_t first = 0; first < inputs_; first += kDepth) {
          const int64_t depth = std::min(kDepth, inputs_ - first);
          for (int64_t row = 0; row < depth; ++row) transform_filter(filters, flip, first + row, column, weights, row);
          for (int plane = 0; plane < kPlanes; ++plane) {
            // The next piece's rows lie too far apart for the processor to foresee them.
            for (int64_t next = first + kDepth + plane; next < std::min(first + 2 * kDepth, inputs_); next += kPlanes)
              prefetch_filter(filters, next, column);
            const bool adds = first > 0 || (bias != nullptr && plane == kEvenPlane);
            PanelMatmul{{from.at(plane, 0) + first, tiles_, depth, from.row_stride},
                        weights.at(plane, 0),
                        width_,
                        to.at(plane, 0),
                        width_,
                        width_,
                        adds}
                .run();
          }
        }
        for (int64_t tile = 0; tile < tiles_; ++tile) {
          const auto pixel = pixels<kTile>(output_, tile, 0, discarded.data());
          transform<Matrices::kOutput>(
              width_, to.row(tile), [&](int position) { return pixel(position) + column; },
              StoreClamped{width_, bounds_});
        }
      }
    });
  }

  // In the next two the output is read: it holds its gradient. `filters` is [outputs, 3, 3, inputs] in memory.

  void compute_filters(float* filters) {
    const int64_t width = width_for(inputs_);
    std::vector<Planes> sums;
    const int64_t parts = std::min<int64_t>(available_threads(), tiles_);
    while (std::ssize(sums) < parts) sums.emplace_back(runner_, kPlanes, inputs_ * outputs_ / width, width, false);
    parallel_for(parts, work_per_tile() * tiles_ / parts, [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t part = begin; part < end; ++part)
        correlate_tiles(sums[part], tiles_ * part / parts, tiles_ * (part + 1) / parts);
    });
    parallel_for(inputs_ * outputs_ / width, kPlanes * width, [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t row = begin; row < end; ++row) {
        for (const Planes& other : std::span(sums).subspan(1)) add_row(sums[0], other, row);
        restore_filter(sums[0], row, filters, row % outputs_, row / outputs_ * width);
      }
    });
  }

  /// The same for few tiles: each piece of the filters is summed whole, and transformed back at once.
  void stream_filters(float* filters) {
    constexpr int64_t kRows = 16;
    const int64_t width = width_for(inputs_);
    const Planes from = transform_all<&Winograd::transform_input>(inputs_);
    const Planes to = transform_all<&Winograd::transform_gradient>(outputs_);
    parallel_for(inputs_ / width * outputs_ / kRows, kWorkPerThread, [&](int64_t begin, int64_t end) HWY_ATTR {
      Runner own(cpu_backend());
      const Planes sums(own, kPlanes, kRows, width, false);
      for (int64_t piece = begin; piece < end; ++piece) {
        const int64_t output = piece * kRows % outputs_;
        const int64_t input = piece * kRows / outputs_ * width;
        for (int plane = 0; plane < kPlanes; ++plane) {
          PanelMatmul{{to.at(plane, 0) + output, kRows, tiles_, 1, to.row_stride},
                      from.at(plane, 0) + input,
                      from.row_stride,
                      sums.at(plane, 0),
                      width,
                      width,
                      false}
              .run();
        }
        for (int64_t row = 0; row < kRows; ++row) restore_filter(sums, row, filters, output + row, input);
      }
    });
  }

 private:
  using Matrices = WinogradMatrices<kTile>;
  static constexpr auto kFilterTransposed = transposed(Matrices::kFilter);
  static constexpr auto kOutputTransposed = transposed(Matrices::kOutput);
  static constexpr int kSide = kTile + 2;
  static constexpr int kPlanes = kSide * kSide;
  static constexpr int kEvenPlane = kSide + 1;  ///< That of the point 1, which every pixel of a tile takes once.

  int64_t work_per_tile() const { return kPlanes * inputs_ * outputs_ / 8; }

  /// The pixels of a square that starts `margin` before a tile, by position. Those beyond the image are `outside`.
  template <int kSize>
  auto pixels(const View& images, int64_t tile, int margin, float* outside) const {
    std::array<float*, kSize * kSize> found;
    const int64_t line = tile / across_;
    const int64_t top = line % down_ * kTile - margin;
    const int64_t left = tile % across_ * kTile - margin;
    float* image = images.as<float>() + line / down_ * images.strides[0];
    const auto [height, width] = std::pair(images.shape[2], images.shape[3]);
    const auto [row_stride, column_stride] = std::pair(images.strides[2], images.strides[3]);
#pragma GCC unroll 36
    for (int position = 0; position < kSize * kSize; ++position) {
      const int64_t y = top + position / kSize;
      const int64_t x = left + position % kSize;
      found[position] =
          y >= 0 && y < height && x >= 0 && x < width ? image + y * row_stride + x * column_stride : outside;
    }
    return [found](int position) { return found[position]; };
  }

  void transform_input(int64_t tile, const Planes& planes, int64_t row) {
    transform<Matrices::kInput>(inputs_, pixels<kSide>(input_, tile, padding_, zeros_.data()), planes.row(row));
  }

  void transform_gradient(int64_t tile, const Planes& planes, int64_t row) {
    transform<kOutputTransposed>(outputs_, pixels<kTile>(output_, tile, 0, zeros_.data()), planes.row(row));
  }

  template <auto kTransform>
  Planes transform_all(int64_t channels) {
    Planes planes(runner_, kPlanes, tiles_, channels);
    parallel_for(tiles_, kPlanes * channels, [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t tile = begin; tile < end; ++tile) (this->*kTransform)(tile, planes, tile);
    });
    return planes;
  }

  /// One input's filters for the panel of outputs from `column` on.
  void transform_filter(const float* filters, bool flip, int64_t input, int64_t column, const Planes& planes,
                        int64_t row) const {
    const float* first = filters + input * 9 * outputs_ + column;
    transform<Matrices::kFilter>(
        width_, [&](int tap) { return first + (flip ? 8 - tap : tap) * outputs_; }, planes.row(row));
  }

  void prefetch_filter(const float* filters, int64_t input, int64_t column) const {
    for (int64_t row = input * 9; row < input * 9 + 9; ++row) {
      for (int64_t offset = 0; offset < width_; offset += 16)
        __builtin_prefetch(filters + row * outputs_ + column + offset, 0, 2);
    }
  }

  /// One output's filters for the panel of inputs from `column` on.
  void restore_filter(const Planes& sums, int64_t row, float* filters, int64_t output, int64_t column) const {
    float* first = filters + output * 9 * inputs_ + column;
    transform<kFilterTransposed>(sums.row_stride, sums.row(row), [&](int tap) { return first + tap * inputs_; });
  }

  /// Equal blocks that fit the second-level cache, unless the filters do not: then each pass over those must serve
  /// more.
  int64_t block_size(int64_t tiles) const {
    const bool filters_fit = kPlanes * inputs_ * outputs_ * sizeof(float) < (600 << 10);
    const int64_t most = filters_fit ? std::max<int64_t>((256 << 10) / (kPlanes * (inputs_ + outputs_) * 4), 18) : 72;
    return ceil_div(ceil_div(tiles, ceil_div(tiles, most)), 6) * 6;
  }

  void convolve_tiles(const Planes& weights, const float* bias, int64_t begin, int64_t end) {
    const int64_t block = block_size(end - begin);
    Runner own(cpu_backend());
    const Planes from(own, kPlanes, block, inputs_);
    const Planes to(own, kPlanes, block, outputs_);
    std::vector<float> discarded(outputs_);
    for (int64_t first = begin; first < end; first += block) {
      const int64_t count = std::min(block, end - first);
      for (int64_t row = 0; row < count; ++row) transform_input(first + row, from, row);
      for (int64_t row = 0; bias != nullptr && row < count; ++row) std::copy_n(bias, outputs_, to.at(kEvenPlane, row));
      for (int plane = 0; plane < kPlanes; ++plane) {
        for (int64_t panel = 0; panel < outputs_ / width_; ++panel) {
          PanelMatmul{{from.at(plane, 0), count, inputs_, from.row_stride},
                      weights.at(plane, panel * inputs_),
                      width_,
                      to.at(plane, 0) + panel * width_,
                      to.row_stride,
                      width_,
                      bias != nullptr && plane == kEvenPlane,
                      nullptr,
                      {},
                      weights.at(plane, (panel + 1) * inputs_)}
              .run();
        }
      }
      for (int64_t row = 0; row < count; ++row) {
        transform<Matrices::kOutput>(output_.shape[1], to.row(row),
                                     pixels<kTile>(output_, first + row, 0, discarded.data()),
                                     StoreClamped{output_.shape[1], bounds_});
      }
    }
  }

  void correlate_tiles(const Planes& sums, int64_t begin, int64_t end) {
    const int64_t block = block_size(end - begin);
    Runner own(cpu_backend());
    const Planes from(own, kPlanes, block, inputs_);
    const Planes to(own, kPlanes, block, outputs_);
    for (int64_t first = begin; first < end; first += block) {
      const int64_t count = std::min(block, end - first);
      for (int64_t row = 0; row < count; ++row) transform_input(first + row, from, row);
      for (int64_t row = 0; row < count; ++row) transform_gradient(first + row, to, row);
      const int64_t width = sums.row_stride;
      for (int plane = 0; plane < kPlanes; ++plane) {
        for (int64_t panel = 0; panel < inputs_ / width; ++panel) {
          PanelMatmul{{to.at(plane, 0), outputs_, count, 1, to.row_stride},
                      from.at(plane, 0) + panel * width,
                      from.row_stride,
                      sums.at(plane, panel * outputs_),
                      width,
                      width,
                      first > begin}
              .run();
        }
      }
    }
  }

  static void add_row(const Planes& total, const Planes& other, int64_t row) {
    for (int plane = 0; plane < kPlanes; ++plane) {
      float* sum = total.at(plane, row);
      const float* term = other.at(plane, row);
#pragma omp simd
      for (int64_t column = 0; column < total.row_stride; ++column) sum[column] += term[column];
    }
  }

  Runner& runner_;
  const View& input_;
  const View& output_;
  int padding_;
  ir::Bounds bounds_;
  int64_t inputs_;
  int64_t outputs_;  ///< More than the output has only in `compute_output`, whose filters are filled up with zeros.
  int64_t down_;
  int64_t across_;
  int64_t tiles_;
  int64_t width_;
  std::vector<float> zeros_;
};

template <int kTile>
void convolve_with(const ir::Convolution& convolution, bool streams, Runner& runner) {
  const auto& [pass, window, input, weight, output, bias, bounds] = convolution;
  const bool flip = pass == ir::ConvolutionPass::input;
  const int padding = window.height.padding;
  Winograd<kTile> winograd(flip ? output : input, flip ? input : output, flip ? 2 - padding : padding, bounds, runner);
  if (pass == ir::ConvolutionPass::weight)
    return streams ? winograd.stream_filters(weight.as<float>()) : winograd.compute_filters(weight.as<float>());
  if (streams) return winograd.stream_output(filters_of(weight, flip, runner), flip, bias.as<float>());
  winograd.compute_output(winograd.weights_of(weight, flip),
                          bias.present() ? filled_up(runner, bias, 0, {0}) : nullptr);
}

}  // namespace

void winograd_kernel(const ir::Convolution& convolution, int tile, bool streams, Runner& runner) {
  (tile == 4 ? convolve_with<4> : convolve_with<2>)(convolution, streams, runner);
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu {

HWY_EXPORT(winograd_kernel);

namespace {

bool is_eligible(const ir::Convolution& convolution) {
  const auto plain = [&](const WindowAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1 && axis.padding <= 2;
  };
  const auto& [height, width, groups, unused] = convolution.window;
  return convolution.input.dtype == DType::f32 && groups == 1 && plain(height) && plain(width) &&
         height.padding == width.padding && convolution.input.shape[1] % 16 == 0 &&

         (convolution.output.shape[1] % 16 == 0 || convolution.pass == ir::ConvolutionPass::output);
}

}  // namespace

bool convolve_by_winograd(const ir::Convolution& like, Runner& runner) {
  if (!is_eligible(like)) return false;
  // Costs are in multiply-adds. Unless the filters stream, each thread goes through all the transformed ones at least
  // once. With wide vectors, the weight's gradient waits for memory, since it reads two images.
  const bool waits = like.pass == ir::ConvolutionPass::weight && vector_lanes() >= 16;
  const int64_t per_image_value = waits ? 28 : 14;
  const Shape& images = like.pass == ir::ConvolutionPass::input ? like.input.shape : like.output.shape;
  const int64_t inputs = like.weight.shape[1];
  const int64_t outputs = whole_lines(like.weight.shape[0]);
  const int64_t narrower = std::min(inputs, outputs);
  int64_t least_cost = images[0] * images[2] * images[3] * 9 * inputs * whole_vectors(like.weight.shape[0]);
  int best_tile = 0;
  bool best_streams = false;
  for (const int tile : {2, 4}) {
    const int64_t tiles = images[0] * ceil_div(images[2], tile) * ceil_div(images[3], tile);
    const bool streams = tiles <= std::min<int64_t>(128, narrower / 2) &&
                         narrower >= int64_t{64} * available_threads() && outputs == like.weight.shape[0];
    const int64_t per_filter_value = streams ? 16 : 32 * available_threads();
    const int64_t per_plane =
        (tiles + per_filter_value) * inputs * outputs + per_image_value * tiles * (inputs + outputs);
    const int64_t cost = per_plane * (tile + 2) * (tile + 2);
    // For the weight's gradient, each thread would sum all the transformed filters on its own.
    const bool multiplies_memory = like.pass == ir::ConvolutionPass::weight && !streams && available_threads() > 4 &&
                                   inputs * outputs * (tile + 2) * (tile + 2) > (64 << 10);
    if (cost < least_cost && tiles >= available_threads() && !multiplies_memory) {
      least_cost = cost;
      best_tile = tile;
      best_streams = streams;
    }
  }
  if (best_tile != 0) HWY_DYNAMIC_DISPATCH(winograd_kernel)(like, best_tile, best_streams, runner);
  return best_tile != 0;
}

}  // namespace spool::cpu
#endif
