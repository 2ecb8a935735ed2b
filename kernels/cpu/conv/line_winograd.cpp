#include <algorithm>
#include <array>
#include <vector>

#include "kernels/cpu/conv/direct.h"
#include "kernels/cpu/conv/winograd.h"
#include "kernels/cpu/conv/winograd_matrices.h"
#include "kernels/cpu/gemm/gemm.h"
#include "kernels/cpu/pack_layouts.h"
#include "kernels/cpu/simd_targets.h"
#include "kernels/cpu/threads.h"
#include "src/ir/staging.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/conv/line_winograd.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/conv/winograd_planes-inl.h"

// Winograd's method along one axis, for signals. A tile is four outputs that lie a dilation apart. The window is cut
// into pieces of three taps, each of which costs a tile six multiplications in place of twelve. The pieces lie side by
// side in the planes, as if they were further channels.

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {
namespace {

class LineWinograd {
 public:
  LineWinograd(const LineConvolution& problem, Runner& runner)
      : problem_(problem),
        axis_(problem.axis),
        inputs_(problem.from.shape[3]),
        outputs_(problem.to.shape[3]),
        layout_(problem.pieces() * inputs_, outputs_),
        zeros_(std::max(inputs_, outputs_)),
        bias_(problem.bias != nullptr ? problem.bias : zeros_.data()) {
    const auto pack = [&](Runner& packer, std::byte* memory) { transform_filters(packer, memory); };
    filters_ = runner.packed(problem.filters, kLineWinograd + (problem.is_flipped ? kPackLayouts : 0),
                             kPlanes * layout_.bytes(), std::ref(pack));
  }

  void run() const {
    parallel_for(problem_.tiles(), kPlanes * static_cast<int64_t>(layout_.bytes()) / 32,
                 [&](int64_t begin, int64_t end) HWY_ATTR { convolve_tiles(begin, end); });
  }

 private:
  using S = Simd<float>;
  using Matrices = WinogradMatrices<LineConvolution::kTile>;
  static constexpr int kTile = LineConvolution::kTile;
  static constexpr int kPlanes = kTile + 2;
  static constexpr int64_t kBlock = 48;

  void transform_filters(Runner& runner, std::byte* memory) const {
    const View taps = staged_input(runner, problem_.filters, DType::f32, {0, 1, 2});
    const View plane = runner.scratch(DType::f32, {problem_.pieces() * inputs_, outputs_});
    const auto tap = [&](int64_t index) {
      return index < axis_.kernel ? taps.select(0, problem_.is_flipped ? axis_.kernel - 1 - index : index)
                                  : View::of(0);
    };
    const Program& mix =
        program_of<6>([](Value a, Value x, Value b, Value y, Value c, Value z) { return a * x + b * y + c * z; });
    for (int index = 0; index < kPlanes; ++index) {
      const auto [a, b, c] = Matrices::kFilter[index];
      for (int64_t piece = 0; piece < problem_.pieces(); ++piece) {
        runner.map(mix, {View::of(a), tap(3 * piece), View::of(b), tap(3 * piece + 1), View::of(c), tap(3 * piece + 2),
                         plane.narrow(0, piece * inputs_, inputs_)});
      }
      layout_.at(memory + index * layout_.bytes()).pack(Floats::of(plane));
    }
  }

  /// The pixels a dilation apart from `shift` after a tile's first. Those beyond the line are `outside`.
  template <int kCount, class Float>
  std::array<Float*, kCount> pixels(const View& lines, int64_t tile, int64_t shift, Float* outside) const {
    const int64_t line = tile / problem_.tiles_in_line();
    const int64_t within = tile % problem_.tiles_in_line();
    Float* start =
        lines.as<float>() + line / lines.shape[1] * lines.strides[0] + line % lines.shape[1] * lines.strides[1];
    int64_t place = within / axis_.dilation * kTile * axis_.dilation + within % axis_.dilation + shift;
    std::array<Float*, kCount> found;
    for (Float*& pixel : found) {
      pixel = place >= 0 && place < lines.shape[2] ? start + place * lines.strides[2] : outside;
      place += axis_.dilation;
    }
    return found;
  }

  void transform_input(int64_t tile, const Planes& planes, int64_t row) const {
    for (int64_t piece = 0; piece < problem_.pieces(); ++piece) {
      const auto from = pixels<kPlanes>(problem_.from, tile, 3 * piece * axis_.dilation - axis_.padding, zeros_.data());
      const auto to = planes.row(row);
      for (int64_t channel = 0, count = inputs_; channel < count; channel += S::kLanes) {
        multiply_by<Matrices::kInput>([&](int place) HWY_ATTR { return hn::LoadU(S::Tag(), from[place] + channel); },
                                      [&](int plane, S::Vector value)
                                          HWY_ATTR { StoreWhole()(value, to(plane), piece * count + channel); });
      }
    }
  }

  void transform_output(int64_t tile, const Planes& planes, int64_t row, float* discarded) const {
    const auto from = planes.row(row);
    const auto to = pixels<kTile>(problem_.to, tile, 0, discarded);
    const StoreClamped store{outputs_, problem_.bounds};
    for (int64_t channel = 0; channel < store.count; channel += S::kLanes) {
      const S::Vector bias = hn::LoadU(S::Tag(), bias_ + channel);
      multiply_by<Matrices::kOutput>([&](int plane) HWY_ATTR { return hn::LoadU(S::Tag(), from(plane) + channel); },
                                     [&](int place, S::Vector value)
                                         HWY_ATTR { store(value + bias, to[place], channel); });
    }
  }

  void convolve_tiles(int64_t begin, int64_t end) const {
    const int64_t depth = problem_.pieces() * inputs_;
    Runner own(cpu_backend());
    const Planes from(own, kPlanes, kBlock, depth);
    const Planes to(own, kPlanes, kBlock, outputs_);
    std::vector<float> discarded(outputs_);
    for (int64_t block = 0, blocks = ceil_div(end - begin, kBlock); block < blocks; ++block) {
      const auto [first, count] = share(end - begin, block, blocks, 6);
      for (int64_t row = 0; row < count; ++row) transform_input(begin + first + row, from, row);
      for (int plane = 0; plane < kPlanes; ++plane) {
        multiply({from.at(plane, 0), count, depth, from.row_stride}, layout_.at(filters_ + plane * layout_.bytes()),
                 {to.at(plane, 0), count, outputs_, to.row_stride});
      }
      for (int64_t row = 0; row < count; ++row) transform_output(begin + first + row, to, row, discarded.data());
    }
  }

  const LineConvolution& problem_;
  const WindowAxis& axis_;
  int64_t inputs_;
  int64_t outputs_;
  Panels layout_;  ///< Of the filters in one plane.
  std::vector<float> zeros_;
  const float* bias_;
  std::byte* filters_ = nullptr;
};

}  // namespace

void line_winograd_kernel(const LineConvolution& problem, Runner& runner) { LineWinograd(problem, runner).run(); }

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu {

HWY_EXPORT(line_winograd_kernel);

namespace {

/// The view with its axes in another order. A weight keeps its cache.
View permuted(const View& view, const Axes& order) {
  View result = view;
  for (int axis = 0; axis < order.size(); ++axis) {
    result.shape[axis] = view.shape[static_cast<int>(order[axis])];
    result.strides[axis] = view.strides[static_cast<int>(order[axis])];
  }
  return result;
}

LineConvolution along(const ir::Convolution& convolution, int axis) {
  const int across = axis == 2 ? 3 : 2;
  const WindowAxis& window = axis == 2 ? convolution.window.height : convolution.window.width;
  const View input = permuted(convolution.input, {0, across, axis, 1});
  const View output = permuted(convolution.output, {0, across, axis, 1});
  const View filters = permuted(convolution.weight, {across, axis, 1, 0}).select(0, 0);
  if (convolution.pass == ir::ConvolutionPass::input)
    return {flipped(window), output, input, filters.transposed(), true};
  return {window, input, output, filters, false, convolution.bias.as<float>(), convolution.bounds};
}

// Costs are in multiply-adds for a tile. With fewer tiles than channels, reading the larger filters costs more than
// is saved.
bool pays(const LineConvolution& problem) {
  constexpr int64_t kPerValue = 10;
  const int64_t inputs = problem.from.shape[3];
  const int64_t outputs = problem.to.shape[3];
  const int64_t depth = problem.pieces() * inputs;
  const int64_t direct = int64_t{problem.axis.kernel} * problem.axis.output * inputs * outputs;
  const int64_t own =
      problem.tiles_in_line() * (LineConvolution::kTile + 2) * (depth * outputs + kPerValue * (depth + outputs));
  return inputs % 16 == 0 && outputs % 16 == 0 && problem.tiles() >= std::max<int64_t>(std::min(inputs, outputs), 96) &&
         9 * own < 8 * direct;
}

}  // namespace

bool convolve_lines_by_winograd(const ir::Convolution& convolution, Runner& runner) {
  const auto& [height, width, groups, unused] = convolution.window;
  const WindowAxis& across = height.kernel > 1 ? width : height;
  if (convolution.pass == ir::ConvolutionPass::weight || groups != 1 || height.stride != 1 || width.stride != 1 ||
      across.kernel != 1 || across.padding != 0) {
    return false;
  }
  const LineConvolution problem = along(convolution, height.kernel > 1 ? 2 : 3);
  if (!pays(problem)) return false;
  HWY_DYNAMIC_DISPATCH(line_winograd_kernel)(problem, runner);
  return true;
}

}  // namespace spool::cpu
#endif
