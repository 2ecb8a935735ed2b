#include "kernels/cpu/winograd.h"

#include <algorithm>
#include <array>
#include <vector>
#include <memory>

#include "kernels/cpu/simd_targets.h"
#include "kernels/cpu/threads.h"
#include "kernels/cpu/winograd_matrices.h"
#include "src/core/staging.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/winograd.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/panel_product-inl.h"

// 3x3 convolutions with up to four times fewer multiplications. The output is cut into square tiles. Transformed, the
// input under a tile has a value for each channel in each of 16 or 36 planes, and the convolution becomes one product
// over the channels in each plane. A thread transforms a block of tiles, multiplies, and transforms back while the
// block is in its cache. The input's gradient is the same with the filters flipped; the weight's gradient multiplies
// the transformed input and output instead, and transforms that back.

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {
namespace {

using S = Simd<float>;
constexpr int64_t kLine = 16;  // Floats in a cache line.

/// Calls `store(row, value)` with each element of `kMatrix · x`, where `load(column)` gives x. It skips zeros.
template <const auto& kMatrix, class Load, class Store>
HWY_INLINE void multiply_by(Load load, Store store) {
  constexpr int kRows = kMatrix.size();
  constexpr int kColumns = kMatrix[0].size();
  S::Vector x[kColumns];
#pragma GCC unroll 6
  for (int column = 0; column < kColumns; ++column) x[column] = load(column);
#pragma GCC unroll 6
  for (int row = 0; row < kRows; ++row) {
    S::Vector total = S::splat(0);
    bool started = false;
#pragma GCC unroll 6
    for (int column = 0; column < kColumns; ++column) {
      const float factor = kMatrix[row][column];
      if (factor == 0) continue;
      total = started ? total + S::splat(factor) * x[column] : S::splat(factor) * x[column];
      started = true;
    }
    store(row, total);
  }
}

/// `kMatrix · X · kMatrix'` for each channel, where `source` and `destination` give the address of the channels at a
/// row-major position of X and of the result.
template <const auto& kMatrix, class Source, class Destination>
HWY_INLINE void transform(int64_t channels, Source source, Destination destination) {
  constexpr int kRows = kMatrix.size();
  constexpr int kColumns = kMatrix[0].size();
  for (int64_t channel = 0; channel < channels; channel += S::kLanes) {
    S::Vector halfway[kRows][kColumns];
#pragma GCC unroll 6
    for (int column = 0; column < kColumns; ++column) {
      multiply_by<kMatrix>([&](int row)
                               HWY_ATTR { return hn::LoadU(S::Tag(), source(row * kColumns + column) + channel); },
                           [&](int row, S::Vector value) HWY_ATTR { halfway[row][column] = value; });
    }
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
      multiply_by<kMatrix>([&](int column) HWY_ATTR { return halfway[row][column]; },
                           [&](int column, S::Vector value)
                               HWY_ATTR { hn::StoreU(value, S::Tag(), destination(row * kRows + column) + channel); });
    }
  }
}

/// A matrix for each plane. Rows and planes are an odd number of cache lines apart, to spread them over the cache.
class Planes {
 public:
  Planes(int count, int64_t rows, int64_t columns, bool pad_rows = true)
      : row_stride(pad_rows ? (columns / kLine | 1) * kLine : columns),
        plane_stride_((ceil_div(rows * row_stride, kLine) | 1) * kLine),
        memory_(cpu_backend().allocator(), count * plane_stride_ * sizeof(float)) {}

  float* at(int plane, int64_t row) const {
    return reinterpret_cast<float*>(memory_.data()) + plane * plane_stride_ + row * row_stride;
  }

  /// The address of one row, by plane.
  auto row(int64_t index) const {
    return [first = at(0, index), stride = plane_stride_](int plane) { return first + plane * stride; };
  }

  int64_t row_stride;

 private:
  int64_t plane_stride_;
  Buffer memory_;
};

template <int kTile>
class Winograd {
 public:
  /// `input` is read with `padding` around it.
  Winograd(const View& input, const View& output, int padding)
      : input_(input),
        output_(output),
        padding_(padding),
        inputs_(input.shape[1]),
        outputs_(output.shape[1]),
        down_(ceil_div(output.shape[2], kTile)),
        across_(ceil_div(output.shape[3], kTile)),
        tiles_(output.shape[0] * down_ * across_),
        width_(PanelProduct::width_for(outputs_)),
        zeros_(std::max(inputs_, outputs_)) {}

  /// `filters` is [inputs, 3, 3, outputs] in memory.
  Planes transform_filters(const float* filters, bool flip) const {
    // Each panel of the transformed filters is contiguous, since it streams in from a far cache.
    Planes weights(kPlanes, inputs_ * outputs_ / width_, width_, false);
    parallel_for(inputs_, kPlanes * outputs_, [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t input = begin; input < end; ++input) {
        for (int64_t panel = 0; panel < outputs_ / width_; ++panel) {
          const float* first = filters + input * 9 * outputs_ + panel * width_;
          transform<Matrices::kFilter>(
              width_, [&](int tap) { return first + (flip ? 8 - tap : tap) * outputs_; },
              weights.row(panel * inputs_ + input));
        }
      }
    });
    return weights;
  }

  /// `bias` may be null.
  void compute_output(const Planes& weights, const float* bias) {
    parallel_for(tiles_, work_per_tile(), [&](int64_t begin, int64_t end) HWY_ATTR { convolve_tiles(weights, bias, begin, end); });
  }

  /// Here the output is read: it holds its gradient. `filters` is [inputs, 3, 3, outputs] in memory.
  void compute_filters(float* filters) {
    std::vector<Planes> sums;
    while (std::ssize(sums) < available_threads())
      sums.emplace_back(kPlanes, inputs_ * outputs_ / width_, width_, false);
    const int64_t parts = std::ssize(sums);
    parallel_for(parts, work_per_tile() * tiles_ / parts, [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t part = begin; part < end; ++part)
        correlate_tiles(sums[part], tiles_ * part / parts, tiles_ * (part + 1) / parts);
    });
    parallel_for(inputs_ * outputs_ / width_, kPlanes * width_, [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t row = begin; row < end; ++row) {
        float* first = filters + row % inputs_ * 9 * outputs_ + row / inputs_ * width_;
        for (const Planes& other : std::span(sums).subspan(1)) add_row(sums[0], other, row);
        transform<kFilterTransposed>(width_, sums[0].row(row), [&](int tap) { return first + tap * outputs_; });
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
    std::array<float*, kSize * kSize> found{};
    const int64_t top = tile / across_ % down_ * kTile - margin;
    const int64_t left = tile % across_ * kTile - margin;
    float* image = images.as<float>() + tile / across_ / down_ * images.strides[0];
    for (int64_t y = top, position = 0; y < top + kSize; ++y) {
      for (int64_t x = left; x < left + kSize; ++x) {
        const bool inside = y >= 0 && y < images.shape[2] && x >= 0 && x < images.shape[3];
        found[position++] = inside ? image + y * images.strides[2] + x * images.strides[3] : outside;
      }
    }
    return [found](int position) { return found[position]; };
  }

  void transform_input(const Planes& planes, int64_t first, int64_t count) {
    for (int64_t row = 0; row < count; ++row) {
      transform<Matrices::kInput>(inputs_, pixels<kSide>(input_, first + row, padding_, zeros_.data()),
                                  planes.row(row));
    }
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
    const Planes from(kPlanes, block, inputs_);
    const Planes to(kPlanes, block, outputs_);
    std::vector<float> discarded(outputs_);
    for (int64_t first = begin; first < end; first += block) {
      const int64_t count = std::min(block, end - first);
      transform_input(from, first, count);
      for (int64_t row = 0; bias != nullptr && row < count; ++row) std::copy_n(bias, outputs_, to.at(kEvenPlane, row));
      for (int plane = 0; plane < kPlanes; ++plane) {
        for (int64_t panel = 0; panel < outputs_ / width_; ++panel) {
          PanelProduct{from.at(plane, 0),
                       from.row_stride,
                       1,
                       weights.at(plane, panel * inputs_),
                       width_,
                       to.at(plane, 0) + panel * width_,
                       to.row_stride,
                       inputs_, bias != nullptr && plane == kEvenPlane} .run(count, width_);
        }
      }
      for (int64_t row = 0; row < count; ++row) {
        transform<Matrices::kOutput>(outputs_, to.row(row), pixels<kTile>(output_, first + row, 0, discarded.data()));
      }
    }
  }

  void correlate_tiles(const Planes& sums, int64_t begin, int64_t end) {
    const int64_t block = block_size(end - begin);
    const Planes from(kPlanes, block, inputs_);
    const Planes to(kPlanes, block, outputs_);
    for (int64_t first = begin; first < end; first += block) {
      const int64_t count = std::min(block, end - first);
      transform_input(from, first, count);
      for (int64_t row = 0; row < count; ++row) {
        transform<kOutputTransposed>(outputs_, pixels<kTile>(output_, first + row, 0, zeros_.data()), to.row(row));
      }
      for (int plane = 0; plane < kPlanes; ++plane) {
        for (int64_t panel = 0; panel < outputs_ / width_; ++panel) {
          PanelProduct{from.at(plane, 0),
                       1,
                       from.row_stride,
                       to.at(plane, 0) + panel * width_,
                       to.row_stride,
                       sums.at(plane, panel * inputs_),
                       width_,
                       count,
                       first > begin}
              .run(inputs_, width_);
        }
      }
    }
  }

  void add_row(const Planes& total, const Planes& other, int64_t row) const {
    for (int plane = 0; plane < kPlanes; ++plane) {
      float* sum = total.at(plane, row);
      const float* term = other.at(plane, row);
#pragma omp simd
      for (int64_t column = 0; column < width_; ++column) sum[column] += term[column];
    }
  }

  const View& input_;
  const View& output_;
  int padding_;
  int64_t inputs_;
  int64_t outputs_;
  int64_t down_;
  int64_t across_;
  int64_t tiles_;
  int64_t width_;
  std::vector<float> zeros_;
};

template <int kTile>
Winograd<kTile> winograd_for(const Convolution& convolution) {
  const int padding = convolution.window.height.padding;
  if (convolution.pass == ConvolutionPass::input) return {convolution.output, convolution.input, 2 - padding};
  return {convolution.input, convolution.output, padding};
}

template <int kTile>
PreparedConvolution prepare_with(const Convolution& like) {
  const Axes outputs_last{1, 2, 3, 0};
  if (like.pass == ConvolutionPass::weight) {
    return [=](const Convolution& convolution) {
      const Staged filters = Staged::output(cpu_backend(), convolution.weight, DType::f32, outputs_last);
      winograd_for<kTile>(convolution).compute_filters(filters.view().as<float>());
      filters.write_back();
    };
  }
  const bool flip = like.pass == ConvolutionPass::input;
  const Staged filters = Staged::input(cpu_backend(), like.weight, DType::f32, flip ? channels_last() : outputs_last);
  const auto weights = std::make_shared<Planes>(winograd_for<kTile>(like).transform_filters(filters.view().as<float>(), flip));
  return [weights](const Convolution& convolution) { winograd_for<kTile>(convolution).compute_output(*weights, convolution.bias.as<float>()); };
}

}  // namespace

PreparedConvolution winograd_kernel(const Convolution& like, int tile) { return (tile == 4 ? prepare_with<4> : prepare_with<2>)(like); }

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu {

HWY_EXPORT(winograd_kernel);

namespace {

bool is_eligible(const Convolution& convolution) {
  const auto plain = [&](const WindowAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1 && axis.padding <= 2;
  };
  const auto& [height, width, groups, unused] = convolution.window;
  return convolution.input.dtype == DType::f32 && groups == 1 && plain(height) && plain(width) &&
         height.padding == width.padding && convolution.input.shape[1] % 16 == 0 &&
         convolution.output.shape[1] % 16 == 0;
}

}  // namespace

PreparedConvolution prepare_winograd(const Convolution& like) {
  if (!is_eligible(like)) return nullptr;
  // Costs are in multiply-adds. Each thread goes through all the transformed filters at least once, and two of the
  // passes also transpose the filters.
  const int64_t per_filter_value = (like.pass == ConvolutionPass::input ? 28 : 48) * available_threads();
  const int64_t per_image_value = like.pass == ConvolutionPass::weight ? 28 : 14;
  const Shape& images = like.pass == ConvolutionPass::input ? like.input.shape : like.output.shape;
  const int64_t inputs = like.weight.shape[1];
  const int64_t outputs = like.weight.shape[0];
  int64_t least_cost = images[0] * images[2] * images[3] * 9 * inputs * outputs;
  int best_tile = 0;
  for (const int tile : {2, 4}) {
    const int64_t tiles = images[0] * ceil_div(images[2], tile) * ceil_div(images[3], tile);
    const int64_t per_plane =
        (tiles + per_filter_value) * inputs * outputs + per_image_value * tiles * (inputs + outputs);
    const int64_t cost = per_plane * (tile + 2) * (tile + 2);
    if (cost < least_cost && tiles >= available_threads()) {
      least_cost = cost;
      best_tile = tile;
    }
  }
  return best_tile != 0 ? HWY_DYNAMIC_DISPATCH(winograd_kernel)(like, best_tile) : nullptr;
}

}  // namespace spool::cpu
#endif
