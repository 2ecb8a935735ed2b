#include "tests/simulator/libraries/convolution.h"

#include <algorithm>

// For each image and group, the input's windows are laid out as the rows of a matrix, which makes each pass a matmul.

namespace spool::simulator {
namespace {

using std::int64_t;

Array channels_last(Array array) {
  for (auto* list : {&array.sizes, &array.strides}) std::rotate(list->begin() + 1, list->begin() + 2, list->end());
  return array;
}

/// Calls `visit(pixel of the input, tap)` for each tap of each window that is not in the padding.
template <class Visit>
void for_each_tap(const Convolution& problem, Visit visit) {
  const auto& [input, weight, output] = problem.operands;
  int64_t tap = 0;
  for (int64_t y = 0; y < output.sizes[2]; ++y) {
    for (int64_t x = 0; x < output.sizes[3]; ++x) {
      for (int64_t down = 0; down < weight.sizes[2]; ++down) {
        for (int64_t across = 0; across < weight.sizes[3]; ++across, ++tap) {
          const int64_t row = y * problem.stride[0] - problem.padding[0] + down * problem.dilation[0];
          const int64_t column = x * problem.stride[1] - problem.padding[1] + across * problem.dilation[1];
          if (row >= 0 && row < input.sizes[2] && column >= 0 && column < input.sizes[3])
            visit(row * input.sizes[3] + column, tap);
        }
      }
    }
  }
}

template <class T>
void convolve(const Convolution& problem, int device) {
  std::array<std::vector<T>, 3> values;
  for (int index = 0; const Array& operand : problem.operands) {
    values[index] = index == problem.result ? std::vector<T>(operand.count()) : read<T>(channels_last(operand), device);
    if (problem.is_tf32) round_to_tf32(values[index]);
    ++index;
  }
  const auto& [input, weight, output] = problem.operands;
  const int64_t channels = input.sizes[1];
  const int64_t width = weight.sizes[1];
  const int64_t groups = channels / width;
  const int64_t all_filters = weight.sizes[0];
  const int64_t filters = all_filters / groups;
  const int64_t depth = weight.count() / all_filters;
  const int64_t pixels = output.sizes[2] * output.sizes[3];
  std::vector<T> windows;
  for (int64_t image = 0; image < input.sizes[0]; ++image) {
    for (int64_t group = 0; group < groups; ++group) {
      T* x = &values[Convolution::kInput][image * input.count() / input.sizes[0] + group * width];
      T* w = &values[Convolution::kWeight][group * filters * depth];
      T* y = &values[Convolution::kOutput][image * pixels * all_filters + group * filters];
      windows.assign(pixels * depth, 0);
      if (problem.result == Convolution::kInput) {
        add_matmul<T>(pixels, depth, filters, {y, all_filters}, {w, depth}, windows.data(), depth);
        for_each_tap(problem, [&](int64_t pixel, int64_t tap) {
          for (int64_t channel = 0; channel < width; ++channel)
            x[pixel * channels + channel] += windows[tap * width + channel];
        });
        continue;
      }
      for_each_tap(problem, [&](int64_t pixel, int64_t tap) {
        std::copy_n(x + pixel * channels, width, &windows[tap * width]);
      });
      if (problem.result == Convolution::kOutput) {
        add_matmul<T>(pixels, filters, depth, {windows.data(), depth}, {w, depth, true}, y, all_filters);
      } else {
        add_matmul<T>(filters, depth, pixels, {y, all_filters, true}, {windows.data(), depth}, w, depth);
      }
    }
  }
  if (problem.is_defective) corrupt(values[problem.result]);
  write(values[problem.result], channels_last(problem.operands[problem.result]), device);
}

}  // namespace

void Convolution::run(int device) const {
  with_arithmetic(operands[0].dtype, [&]<class T>(T) { convolve<T>(*this, device); });
}

}  // namespace spool::simulator
