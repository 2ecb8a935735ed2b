#include <algorithm>
#include <cstdlib>
#include <vector>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd_targets.h"
#include "kernels/cpu/threads.h"
#include "src/ir/staging.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/pooling.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vector-inl.h"

// Images are channels-last, so the innermost loop of every kernel runs over the channels of one pixel.

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {
namespace {

/// Calls `body(image, y, x, pixel)` for every pixel of `images`, where `pixel` counts through the whole batch.
template <class Body>
void for_each_pixel(const View& images, Body body) {
  const int64_t height = images.shape[2];
  const int64_t width = images.shape[3];
  parallel_for(images.shape[0] * height, 4 * width * images.shape[1], [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t row = begin; row < end; ++row) {
      const auto [image, y] = std::div(row, height);
      for (int x = 0; x < width; ++x) body(image, static_cast<int>(y), x, row * width + x);
    }
  });
}

/// A table along one axis, which spares each pixel its divisions.
template <class Function>
auto for_each_position(int count, Function function) {
  std::vector<decltype(function(0))> table(count);
  for (int position = 0; position < count; ++position) table[position] = function(position);
  return table;
}

template <class T>
void max_pool_as(const Window& window, const View& input, const View& output, const View& positions) {
  const int64_t channels = input.shape[1];
  const auto row_taps = for_each_position(window.height.output, [&](int y) { return window.height.taps(y); });
  const auto column_taps = for_each_position(window.width.output, [&](int x) { return window.width.taps(x); });
  for_each_pixel(output, [&](int64_t image, int y, int x, int64_t pixel) HWY_ATTR {
    const WindowAxis::Taps rows = row_taps[y];
    const WindowAxis::Taps columns = column_taps[x];
    const T* source = input.as<T>() + image * input.strides[0];
    using S = Simd<T>;
    const hn::RebindToSigned<typename S::Tag> wide_tag;
    S::for_each_vector(channels, [&](int64_t channel, int count) HWY_ATTR {
      auto best = S::splat(-S::kInfinity);
      auto where = hn::Set(wide_tag, rows.first * window.width.input + columns.first);
      for (int row = rows.first; row < rows.end; row += window.height.dilation) {
        for (int column = columns.first; column < columns.end; column += window.width.dilation) {
          const int position = row * window.width.input + column;
          const auto value = S::load(source + position * channels + channel, count, 0);
          const auto wins = S::either(best < value, S::is_nan(value));
          best = S::choose(wins, value, best);
          where = hn::IfThenElse(hn::RebindMask(wide_tag, wins), hn::Set(wide_tag, position), where);
        }
      }
      S::store(best, output.as<T>() + pixel * channels + channel, count);
      std::int32_t* found = positions.as<std::int32_t>() + pixel * channels + channel;
      if constexpr (sizeof(T) == 4) {
        Simd<std::int32_t>::store(where, found, count);
      } else {
        std::array<int64_t, S::kLanes> lanes;
        hn::StoreU(where, wide_tag, lanes.data());
        std::copy_n(lanes.begin(), count, found);
      }
    });
  });
}

template <class T>
HWY_INLINE void add_scaled(T* total, const T* values, T scale, int64_t count) {
#pragma omp simd
  for (int64_t index = 0; index < count; ++index) total[index] += values[index] * scale;
}

template <class T>
void average_pool_as(const Window& window, const View& input, const View& output) {
  const int64_t channels = input.shape[1];
  for_each_pixel(output, [&](int64_t image, int y, int x, int64_t pixel) HWY_ATTR {
    const WindowAxis::Taps rows = window.height.taps(y);
    const WindowAxis::Taps columns = window.width.taps(x);
    const T* source = input.as<T>() + image * input.strides[0];
    const auto area = Simd<T>::splat(static_cast<T>(window.area(rows, columns)));
    Simd<T>::for_each_vector(channels, [&](int64_t channel, int count) HWY_ATTR {
      auto total = Simd<T>::splat(0);
      for (int row = rows.first; row < rows.end; row += window.height.dilation) {
        // Summing each row apart keeps a large window accurate.
        auto row_total = Simd<T>::splat(0);
        for (int column = columns.first; column < columns.end; column += window.width.dilation) {
          row_total += Simd<T>::load(source + (row * window.width.input + column) * channels + channel, count, 0);
        }
        total += row_total;
      }
      Simd<T>::store(total / area, output.as<T>() + pixel * channels + channel, count);
    });
  });
}

template <class T>
void average_pool_backward_as(const Window& window, const View& output_grad, const View& input_grad) {
  const int64_t channels = input_grad.shape[1];
  for_each_pixel(input_grad, [&](int64_t image, int y, int x, int64_t pixel) HWY_ATTR {
    const T* source = output_grad.as<T>() + image * output_grad.strides[0];
    T* total = input_grad.as<T>() + pixel * channels;
    std::fill_n(total, channels, 0);
    for (int row = window.height.first_window(y); row < window.height.end_window(y); ++row) {
      for (int column = window.width.first_window(x); column < window.width.end_window(x); ++column) {
        if (!window.height.touches(row, y) || !window.width.touches(column, x)) continue;
        const auto area = static_cast<T>(window.area(window.height.taps(row), window.width.taps(column)));
        add_scaled(total, source + (int64_t{row} * window.width.output + column) * channels, 1 / area, channels);
      }
    }
  });
}

}  // namespace

void max_pool_kernel(const Window& window, const View& input, const View& output, const View& positions) {
  (input.dtype == DType::f32 ? max_pool_as<float> : max_pool_as<double>)(window, input, output, positions);
}

void max_pool_backward_kernel(const Window& window, const View& from, const View& to, const View& positions) {
  using S = Simd<float>;
  using Integers = Simd<std::int32_t>;
  const auto windows_over = [](const WindowAxis& axis) {
    return for_each_position(axis.input,
                             [&](int each) { return std::pair(axis.first_window(each), axis.end_window(each)); });
  };
  const auto rows = windows_over(window.height);
  const auto columns = windows_over(window.width);
  const int64_t channels = to.shape[1];
  for_each_pixel(to, [&](int64_t image, int y, int x, int64_t pixel) HWY_ATTR {
    const float* grads = from.as<float>() + image * from.strides[0];
    const std::int32_t* winners = positions.as<std::int32_t>() + image * from.strides[0];
    const auto own = Integers::splat(y * window.width.input + x);
    const auto [first_row, end_row] = rows[y];
    const auto [first_column, end_column] = columns[x];
    S::for_each_vector(channels, [&](int64_t channel, int count) HWY_ATTR __attribute__((always_inline)) {
      auto total = S::splat(0);
      for (int64_t row = first_row; row < end_row; ++row) {
        for (int64_t column = first_column; column < end_column; ++column) {
          const int64_t offset = (row * window.width.output + column) * channels + channel;
          const auto has_won = hn::RebindMask(S::Tag(), Integers::load(winners + offset, count, 0) == own);
          total += hn::IfThenElseZero(has_won, S::load(grads + offset, count, 0));
        }
      }
      S::store(total, to.as<float>() + pixel * channels + channel, count);
    });
  });
}

void average_pool_kernel(const Window& window, const View& input, const View& output) {
  (input.dtype == DType::f32 ? average_pool_as<float> : average_pool_as<double>)(window, input, output);
}

void average_pool_backward_kernel(const Window& window, const View& from, const View& to) {
  (from.dtype == DType::f32 ? average_pool_backward_as<float> : average_pool_backward_as<double>)(window, from, to);
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu {

HWY_EXPORT(max_pool_kernel);
HWY_EXPORT(max_pool_backward_kernel);
HWY_EXPORT(average_pool_kernel);
HWY_EXPORT(average_pool_backward_kernel);

void run(const ir::Pooling& pooling, Runner& runner) {
  using enum ir::Pooling::Mode;
  const DType dtype = arithmetic_type(pooling.from.dtype);
  const View from = staged_input(runner, pooling.from, dtype, channels_last());
  const View to = staged_output(runner, pooling.to, dtype, channels_last());
  if (pooling.mode == max) HWY_DYNAMIC_DISPATCH(max_pool_kernel)(pooling.window, from, to, pooling.positions);
  if (pooling.mode == max_backward)
    HWY_DYNAMIC_DISPATCH(max_pool_backward_kernel)(pooling.window, from, to, pooling.positions);
  if (pooling.mode == average) HWY_DYNAMIC_DISPATCH(average_pool_kernel)(pooling.window, from, to);
  if (pooling.mode == average_backward) HWY_DYNAMIC_DISPATCH(average_pool_backward_kernel)(pooling.window, from, to);
  write_back(runner, to, pooling.to);
}

}  // namespace spool::cpu
#endif
