#pragma once

#include "kernels/cuda/device/lanes.cuh"

namespace spool::cuda {

/// A thread for each `kWidth` elements written. Images are channels-last, so neighbouring threads read neighbouring
/// memory.
template <class Stored, class T, class Index, int kWidth>
struct Pool {
  using Values = Lanes<T, kWidth>;

  /// Finds this thread's pixel in the images written, which have this size, and its channels in those read.
  Pool(const PoolArguments& arguments, int height, int width, long long source_pixels)
      : arguments(arguments), packets(arguments.channels / kWidth) {
    const auto packet = static_cast<Index>(thread_number());
    const Index pixel = packet / static_cast<Index>(packets);
    const Index line = pixel / width;
    x = static_cast<int>(pixel % width);
    y = static_cast<int>(line % height);
    first = line / height * source_pixels * packets + packet % static_cast<Index>(packets);
  }

  template <class Element>
  __forceinline__ Packet<Element, kWidth> read(const void* images, int position) const {
    return static_cast<const Packet<Element, kWidth>*>(images)[first + position * packets];
  }
  __forceinline__ Values read(int position) const {
    return unpacked<T, kWidth>(read<Stored>(arguments.from, position));
  }

  __forceinline__ void write(const Values& values) const {
    static_cast<Packet<Stored, kWidth>*>(arguments.to)[thread_number()] = packed<Stored, kWidth>(values);
  }

  static __forceinline__ void add(Values& total, const Values& values, T divisor = 1) {
#pragma unroll
    for (int lane = 0; lane < kWidth; ++lane) total[lane] += values[lane] / divisor;
  }

  static void average(const PoolArguments& arguments) {
    if (thread_number() * kWidth >= arguments.count) return;
    const auto& [height, width, groups, count_padding] = arguments.window;
    const Pool self(arguments, height.output, width.output, 1LL * height.input * width.input);
    const WindowAxis::Taps rows = height.taps(self.y);
    const WindowAxis::Taps columns = width.taps(self.x);
    Values total = {};
    for (int row = rows.first; row < rows.end; row += height.dilation) {
      Values row_total = {};
      for (int column = columns.first; column < columns.end; column += width.dilation)
        add(row_total, self.read(row * width.input + column));
      add(total, row_total);
    }
    Values mean = {};
    add(mean, total, static_cast<T>(arguments.window.area(rows, columns)));
    self.write(mean);
  }

  static void average_backward(const PoolArguments& arguments) {
    if (thread_number() * kWidth >= arguments.count) return;
    const auto& [height, width, groups, count_padding] = arguments.window;
    const Pool self(arguments, height.input, width.input, 1LL * height.output * width.output);
    Values total = {};
    for (int row = height.first_window(self.y); row < height.end_window(self.y); ++row) {
      for (int column = width.first_window(self.x); column < width.end_window(self.x); ++column) {
        if (!height.touches(row, self.y) || !width.touches(column, self.x)) continue;
        const long long area = arguments.window.area(height.taps(row), width.taps(column));
        add(total, self.read(row * width.output + column), static_cast<T>(area));
      }
    }
    self.write(total);
  }

  static void max_backward(const PoolArguments& arguments) {
    if (thread_number() * kWidth >= arguments.count) return;
    const auto& [height, width, groups, count_padding] = arguments.window;
    const Pool self(arguments, height.input, width.input, 1LL * height.output * width.output);
    Values total = {};
    for (int row = height.first_window(self.y); row < height.end_window(self.y); ++row) {
      for (int column = width.first_window(self.x); column < width.end_window(self.x); ++column) {
        const auto winners = self.template read<int>(arguments.positions, row * width.output + column).memory;
        const Values grads = self.read(row * width.output + column);
#pragma unroll
        for (int lane = 0; lane < kWidth; ++lane)
          total[lane] += winners[lane] == self.y * width.input + self.x ? grads[lane] : 0;
      }
    }
    self.write(total);
  }

  const PoolArguments& arguments;
  long long packets;  ///< In a pixel.
  long long first;    ///< The packet of this thread's channels at the start of its image.
  int x;
  int y;
};

}  // namespace spool::cuda
