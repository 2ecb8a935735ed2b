#include <algorithm>

#include "kernels/cpu/gemm/blas.h"
#include "kernels/cpu/threads.h"
#include "src/ir/staging.h"

// Convolution as matmuls with patch matrices, which have a row for each output pixel and hold the input under its
// window. Each thread takes whole images, and unfolds only as many pixels at a time as stay in its cache.

namespace spool::cpu::blas {
namespace {

constexpr int64_t kPatchBytes = 256 << 10;
constexpr int64_t kFewestPixels = 128;

/// Calls `move(input pixel or null, patch entry, channels)` for each tap of the rows of `patches`, which start at the
/// output pixel `first`.
template <class T, class Move>
void for_each_tap(const ir::Convolution& convolution, int64_t group, int64_t first, const View& patches, Move move) {
  const auto& [height, width, groups, unused] = convolution.window;
  const int64_t all_channels = convolution.input.shape[1];
  const int64_t channels = all_channels / groups;
  T* entry = patches.as<T>();
  for (int64_t pixel = first; pixel < first + patches.shape[0]; ++pixel) {
    const int64_t line = pixel / width.output;
    const int64_t top = line % height.output * height.stride - height.padding;
    const int64_t left = pixel % width.output * width.stride - width.padding;
    T* image = convolution.input.as<T>() + line / height.output * convolution.input.strides[0] + group * channels;
    for (int64_t y = top; y < top + height.extent(); y += height.dilation) {
      for (int64_t x = left; x < left + width.extent(); x += width.dilation, entry += channels) {
        const bool inside = y >= 0 && y < height.input && x >= 0 && x < width.input;
        move(inside ? image + (y * width.input + x) * all_channels : nullptr, entry, channels);
      }
    }
  }
}

template <class T>
void unfold(const T* pixel, T* entry, int64_t channels) {
  if (pixel == nullptr) {
    std::fill_n(entry, channels, 0);
  } else {
    std::copy_n(pixel, channels, entry);
  }
}

template <class T>
void fold(T* pixel, const T* entry, int64_t channels) {
  if (pixel == nullptr) return;
#pragma omp simd
  for (int64_t channel = 0; channel < channels; ++channel) pixel[channel] += entry[channel];
}

/// Does the work of the output pixels from `begin` to `end`. `weight` is [outputs, patch size].
template <class T>
void convolve_pixels(const ir::Convolution& convolution, const View& weight, int64_t begin, int64_t end) {
  const ir::ConvolutionPass pass = convolution.pass;
  const View output = ir::by_pixel(convolution.output);
  const int64_t outputs_per_group = weight.shape[0] / convolution.window.groups;
  const int64_t block = std::max<int64_t>(kPatchBytes / (weight.shape[1] * sizeof(T)), kFewestPixels);
  Runner own(cpu_backend());
  const View storage = own.scratch(weight.dtype, {std::min(block, end - begin), weight.shape[1]});
  for (int64_t first = begin; first < end; first += block) {
    const View patches = storage.narrow(0, 0, std::min(block, end - first));
    for (int64_t group = 0; group < convolution.window.groups; ++group) {
      const View filters = weight.narrow(0, group * outputs_per_group, outputs_per_group);
      const View pixels =
          output.narrow(0, first, patches.shape[0]).narrow(1, group * outputs_per_group, outputs_per_group);
      if (pass == ir::ConvolutionPass::input) {
        multiply(pixels, filters, patches, false);
        for_each_tap<T>(convolution, group, first, patches, fold<T>);
        continue;
      }
      for_each_tap<T>(convolution, group, first, patches, unfold<T>);
      if (pass == ir::ConvolutionPass::output)
        multiply(patches, filters.transposed(), pixels, convolution.bias.present());
      if (pass == ir::ConvolutionPass::weight) multiply(pixels.transposed(), patches, filters, first > begin);
    }
  }
}

}  // namespace

void convolve(const ir::Convolution& convolution, Runner& runner) {
  const View& output = convolution.output;
  const View filters = staged_input(runner, convolution.weight, output.dtype, channels_last());
  const View weight =
      View::dense(filters.data, filters.dtype, {filters.shape[0], filters.shape.numel() / filters.shape[0]});
  const int64_t images = output.shape[0];
  const int64_t pixels_per_image = output.shape[2] * output.shape[3];
  const int64_t parts = std::min<int64_t>(images, available_threads());
  if (convolution.bias.present()) runner.copy(convolution.bias.unsqueeze(1).unsqueeze(2), output);
  if (convolution.pass == ir::ConvolutionPass::input) runner.fill(convolution.input, 0);

  // Each part adds up a weight gradient of its own.
  const bool sums_weights = convolution.pass == ir::ConvolutionPass::weight;
  const View partial = runner.scratch(weight.dtype, {sums_weights ? parts : 0, weight.shape[0], weight.shape[1]});
  const auto run = weight.dtype == DType::f32 ? convolve_pixels<float> : convolve_pixels<double>;
  parallel_for(parts, pixels_per_image * weight.shape.numel() * images / parts / 8, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      run(convolution, sums_weights ? partial.select(0, part) : weight, images * part / parts * pixels_per_image,
          images * (part + 1) / parts * pixels_per_image);
    }
  });
  if (sums_weights) {
    runner.emit(ir::Reduction{{Program::identity(), weight.dtype, partial.shape, {partial, weight}}, Reducer::sum});
  }
}

}  // namespace spool::cpu::blas
