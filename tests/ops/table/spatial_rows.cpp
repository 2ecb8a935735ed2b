#include "tests/ops/table/op_table.h"

namespace spool::testing {

std::vector<OpRow> spatial_rows() {
  const InputSpec signals = real({kBatch, 4, 9});
  const InputSpec images = real({kBatch, 4, 9, 7});
  const InputSpec small = real({kBatch, 2, 4, 5});
  const InputSpec volumes = real({kBatch, 2, 5, 4, 4});
  const Difference takes_magnitudes = number_for_nan("the norm takes magnitudes, and abs gives NaN no gradient");
  const Difference skips_far_taps = number_for_nan("a neighbour whose weight is 0 takes no part");
  return {
      op("conv2d", {images, real({6, 4, 3, 3}), real({6})},
         [](In x) { return conv2d(x[0], x[1], x[2], {.padding = 1}); })
          .but(kSkipsPadding),
      op("conv2d_uneven", {images, real({6, 2, 3, 2})},
         [](In x) {
           return conv2d(x[0], x[1], {}, {.stride = {2, 3}, .padding = {2, 0}, .dilation = {2, 1}, .groups = 2});
         })
          .but(kSkipsPadding),
      op("conv2d_depthwise", {images, real({4, 1, 3, 3})}, [](In x) { return conv2d(x[0], x[1], {}, {.groups = 4}); }),
      op("conv2d_pointwise", {images, real({5, 4, 1, 1})}, [](In x) { return conv2d(x[0], x[1], {}, {.stride = 2}); }),
      op("conv2d_one_channel", {real({kBatch, 1, 6, 6}), real({1, 1, 3, 3})}, [](In x) { return conv2d(x[0], x[1]); }),
      op("max_pool2d", {images}, [](In x) { return max_pool2d(x[0], 3, {.stride = 2, .padding = 1}); }),
      op("max_pool2d_uneven", {images},
         [](In x) { return max_pool2d(x[0], {2, 3}, {.stride = 2, .dilation = {3, 1}, .ceil_mode = true}); }),
      op("avg_pool2d", {images}, [](In x) { return avg_pool2d(x[0], 3, {.stride = 2, .padding = 1}); }),
      op("avg_pool2d_uneven", {images},
         [](In x) {
           return avg_pool2d(x[0], {4, 2},
                             {.stride = 2, .padding = {1, 0}, .ceil_mode = true, .count_include_pad = false});
         }),
      op("global_avg_pool2d", {images}, [](In x) { return adaptive_avg_pool2d(x[0], 1); }),
      op("adaptive_avg_pool2d", {images}, [](In x) { return adaptive_avg_pool2d(x[0], {3, 7}); }),
      op("adaptive_avg_pool2d_uneven", {images}, [](In x) { return adaptive_avg_pool2d(x[0], {4, 10}); }),
      op("conv1d", {signals, real({6, 2, 3}), real({6})},
         [](In x) { return conv1d(x[0], x[1], x[2], {.stride = 2, .padding = 1, .groups = 2}); })
          .but(kSkipsPadding),
      op("conv2d_same", {images, real({3, 4, 2, 4})},
         [](In x) { return conv2d(x[0], x[1], {}, {.padding = Padding::same()}); })
          .but(kSkipsPadding),
      op("conv2d_same_with_stride", {images, real({3, 4, 2, 4})},
         [](In x) { return conv2d(x[0], x[1], {}, {.stride = 2, .padding = Padding::same()}); })
          .but(kSkipsPadding),
      op("conv2d_uneven_padding", {images, real({3, 4, 3, 3})},
         [](In x) { return conv2d(x[0], x[1], {}, {.stride = {2, 1}, .padding = Padding::uneven({2, 0}, {1, 3})}); })
          .but(kSkipsPadding),
      op("conv3d", {volumes, real({4, 1, 2, 3, 2}), real({4})},
         [](In x) {
           return conv3d(x[0], x[1], x[2], {.stride = {2, 1, 2}, .padding = 1, .dilation = {2, 1, 1}, .groups = 2});
         })
          .but(kSkipsPadding),
      op("conv_transpose1d", {signals, real({4, 3, 3}), real({3})},
         [](In x) { return conv_transpose1d(x[0], x[1], x[2], {.stride = 2, .output_padding = 1}); }),
      op("conv_transpose2d", {real({kBatch, 4, 4, 3}), real({4, 3, 3, 2}), real({6})},
         [](In x) {
           return conv_transpose2d(
               x[0], x[1], x[2],
               {.stride = {2, 3}, .padding = 1, .output_padding = {1, 2}, .groups = 2, .dilation = {1, 2}});
         })
          .but(kSkipsPadding),
      op("conv_transpose3d", {real({kBatch, 2, 3, 2, 3}), real({2, 2, 3, 2, 2})},
         [](In x) {
           return conv_transpose3d(x[0], x[1], {},
                                   {.stride = 2, .padding = {1, 0, 1}, .output_padding = {1, 0, 0}, .groups = 2});
         })
          .but(kSkipsPadding),
      op("max_pool1d", {signals}, kIntegers,
         [](In x) { return max_pool1d(x[0], 3, {.stride = 2, .padding = Padding::uneven(0, 2)}); }),
      op("max_pool3d", {volumes}, kIntegers,
         [](In x) { return max_pool3d(x[0], {2, 3, 2}, {.stride = 2, .padding = {1, 1, 0}}); }),
      op("avg_pool1d", {signals}, [](In x) { return avg_pool1d(x[0], 2, {.ceil_mode = true}); }),
      op("avg_pool2d_dilated", {images}, kLaterOpset,
         [](In x) {
           return avg_pool2d(x[0], {2, 3}, {.stride = 2, .padding = 1, .count_include_pad = false, .dilation = 2});
         }),
      op("avg_pool3d", {volumes},
         [](In x) { return avg_pool3d(x[0], 3, {.stride = 2, .padding = 1, .count_include_pad = false}); }),
      op("lp_pool1d", {signals}, [](In x) { return lp_pool1d(x[0], 3, {.p = 4, .stride = 2}); }).but(takes_magnitudes),
      op("lp_pool2d", {images}, [](In x) { return lp_pool2d(x[0], 2); }).but(takes_magnitudes),
      op("lp_pool3d", {volumes}, [](In x) { return lp_pool3d(x[0], 2); }).but(takes_magnitudes),
      op("adaptive_avg_pool1d", {signals}, [](In x) { return adaptive_avg_pool1d(x[0], 4); }),
      op("adaptive_avg_pool3d", {volumes}, [](In x) { return adaptive_avg_pool3d(x[0], {2, 3, 2}); }),
      op("adaptive_max_pool1d", {signals}, [](In x) { return adaptive_max_pool1d(x[0], 1); }),
      op("adaptive_max_pool2d", {images}, [](In x) { return adaptive_max_pool2d(x[0], {4, 3}); }),
      op("adaptive_max_pool3d", {volumes}, [](In x) { return adaptive_max_pool3d(x[0], {5, 2, 2}); }),
      op("nearest", {small}, kIntegers, [](In x) { return interpolate(x[0], {.size = {7, 3}}); }),
      op("nearest_exact", {signals},
         [](In x) { return interpolate(x[0], {.scale_factor = 1.5, .mode = Interpolation::nearest_exact}); }),
      op("bilinear", {small},
         [](In x) { return interpolate(x[0], {.scale_factor = 1.7, .mode = Interpolation::linear}); })
          .but(skips_far_taps),
      op("trilinear", {volumes},
         [](In x) {
           return interpolate(x[0], {.size = {3, 6, 2}, .mode = Interpolation::linear, .align_corners = true});
         })
          .but(skips_far_taps),
      op("bicubic", {small}, [](In x) { return interpolate(x[0], {.size = {7, 3}, .mode = Interpolation::cubic}); })
          .but(skips_far_taps),
      several("antialiased", {images},
              [](In x) {
                return Tensors{interpolate(x[0], {.size = {4, 3}, .mode = Interpolation::linear, .antialias = true}),
                               interpolate(x[0], {.size = {2, 8}, .mode = Interpolation::cubic, .antialias = true})};
              }),
  };
}

}  // namespace spool::testing
