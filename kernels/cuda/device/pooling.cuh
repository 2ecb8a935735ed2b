#pragma once

#include "kernels/cuda/device/prelude.cuh"

namespace spool::cuda {

/// A thread for each element written. Images are channels-last, so neighbouring threads read neighbouring memory.
template <class Stored, class T, class Index>
struct Pool {
  /// Finds this thread's pixel in the images written, which have this size, and its channel in those read.
  Pool(const PoolArguments& arguments, int height, int width, long long source_pixels) : channels(arguments.channels) {
    const auto element = static_cast<Index>(thread_number());
    const Index pixel = element / static_cast<Index>(channels);
    const Index line = pixel / width;
    x = static_cast<int>(pixel % width);
    y = static_cast<int>(line % height);
    source = static_cast<const Stored*>(arguments.from) + line / height * source_pixels * channels +
             element % static_cast<Index>(channels);
  }

  static Pool at_output(const PoolArguments& arguments) {
    const auto& [height, width, groups, count_padding] = arguments.window;
    return {arguments, height.output, width.output, 1LL * height.input * width.input};
  }

  T read(int position) const { return convert<T>(source[position * channels]); }

  static void write(const PoolArguments& arguments, T value) {
    static_cast<Stored*>(arguments.to)[thread_number()] = convert<Stored>(value);
  }

  static void max(const PoolArguments& arguments) {
    if (thread_number() >= arguments.count) return;
    const Window& window = arguments.window;
    const Pool self = at_output(arguments);
    const WindowAxis::Taps rows = window.height.taps(self.y);
    const WindowAxis::Taps columns = window.width.taps(self.x);
    int where = rows.first * window.width.input + columns.first;
    T best = self.read(where);
    for (int row = rows.first; row < rows.end; row += window.height.dilation) {
      for (int column = columns.first; column < columns.end; column += window.width.dilation) {
        const T value = self.read(row * window.width.input + column);
        if (best < value || is_nan(value)) {
          best = value;
          where = row * window.width.input + column;
        }
      }
    }
    write(arguments, best);
    arguments.positions[thread_number()] = where;
  }

  static void average(const PoolArguments& arguments) {
    if (thread_number() >= arguments.count) return;
    const Window& window = arguments.window;
    const Pool self = at_output(arguments);
    const WindowAxis::Taps rows = window.height.taps(self.y);
    const WindowAxis::Taps columns = window.width.taps(self.x);
    T total = 0;
    for (int row = rows.first; row < rows.end; row += window.height.dilation) {
      T row_total = 0;
      for (int column = columns.first; column < columns.end; column += window.width.dilation)
        row_total += self.read(row * window.width.input + column);
      total += row_total;
    }
    write(arguments, total / static_cast<T>(window.area(rows, columns)));
  }

  static void average_backward(const PoolArguments& arguments) {
    if (thread_number() >= arguments.count) return;
    const auto& [height, width, groups, count_padding] = arguments.window;
    const Pool self(arguments, height.input, width.input, 1LL * height.output * width.output);
    T total = 0;
    for (int row = height.first_window(self.y); row < height.end_window(self.y); ++row) {
      for (int column = width.first_window(self.x); column < width.end_window(self.x); ++column) {
        if (!height.touches(row, self.y) || !width.touches(column, self.x)) continue;
        const long long area = arguments.window.area(height.taps(row), width.taps(column));
        total += self.read(row * width.output + column) / static_cast<T>(area);
      }
    }
    write(arguments, total);
  }

  static void max_backward(const PoolArguments& arguments) {
    if (thread_number() >= arguments.count) return;
    const auto& [height, width, groups, count_padding] = arguments.window;
    const Pool self(arguments, height.input, width.input, 1LL * height.output * width.output);
    const int* positions = arguments.positions + (self.source - static_cast<const Stored*>(arguments.from));
    T total = 0;
    for (int row = height.first_window(self.y); row < height.end_window(self.y); ++row) {
      for (int column = width.first_window(self.x); column < width.end_window(self.x); ++column) {
        const int window = row * width.output + column;
        if (positions[window * self.channels] == self.y * width.input + self.x) total += self.read(window);
      }
    }
    write(arguments, total);
  }

  const Stored* source;
  long long channels;
  int x;
  int y;
};

}  // namespace spool::cuda
