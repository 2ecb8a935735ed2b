#include "src/ir/kernels/layers.h"

namespace spool::ir {

std::optional<Matmul> Convolution::as_matmul() const {
  const auto is_plain = [](const WindowAxis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.padding == 0;
  };
  if (window.groups != 1 || !is_plain(window.height) || !is_plain(window.width) || !input.is_dense(channels_last()) ||
      !output.is_dense(channels_last())) {
    return std::nullopt;
  }
  const View matrix = weight.select(3, 0).select(2, 0);
  if (pass == ConvolutionPass::output) return Matmul{by_pixel(input), matrix.transposed(), bias, by_pixel(output)};
  if (pass == ConvolutionPass::input) return Matmul{by_pixel(output), matrix, {}, by_pixel(input)};
  return Matmul{by_pixel(output).transposed(), by_pixel(input), {}, by_pixel(weight)};
}

}  // namespace spool::ir
