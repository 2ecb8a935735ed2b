#pragma once

// The frame of a max pooling: it sweeps a program over one window, and keeps the largest of what that would store. The
// loops are the channels, the batch, the columns and the rows.

#include "kernels/cuda/device/cursor.cuh"

namespace spool::cuda {

template <class Program>
struct Maxima {
  Lanes<typename Program::T, Program::kWidth> values;
  Lanes<int, Program::kWidth> positions;
  int tap;  ///< The position that is being visited.
  bool is_first;
};

template <class Stored, int kCount, class Program, class Values>
__forceinline__ void store(Maxima<Program>* maxima, int /*operand*/, const Values& computed) {
  const Values values = as_stored<Stored>(computed);
#pragma unroll
  for (int lane = 0; lane < Program::kWidth; ++lane) {
    if (maxima->is_first || maxima->values[lane] < values[lane] || is_nan(values[lane])) {
      maxima->values[lane] = values[lane];
      maxima->positions[lane] = maxima->tap;
    }
  }
}

template <class Stored>
struct MaxPool {
  template <class Program>
  struct Frame {
    template <class Body>
    __forceinline__ void sweep(Body body) {
      constexpr int kTurns = Program::kTurns;
      const int apart = window.width.dilation;
      for (int row = rows.first; row < rows.end; row += window.height.dilation) {
        const Cursor<Program> line = start.template advanced<3, 4>(row);
        for (int first = columns.first; first < columns.end; first += kTurns * apart) {
          typename Program::Fetched fetched[kTurns];
#pragma unroll
          for (int turn = 0, column = first; turn < kTurns; ++turn, column += apart) {
            if (column < columns.end) fetched[turn] = Program::fetch(line.template advanced<2, 3>(column));
          }
#pragma unroll
          for (int turn = 0, column = first; turn < kTurns; ++turn, column += apart) {
            maxima.tap = row * window.width.input + column;
            if (column < columns.end) body(&maxima, fetched[turn]);
            maxima.is_first = false;
          }
        }
      }
    }

    Cursor<Program> start;
    const Window& window;
    WindowAxis::Taps rows;
    WindowAxis::Taps columns;
    Maxima<Program> maxima = {{}, {}, 0, true};
  };

  template <class Program, class Arguments>
  static __forceinline__ void run(const Arguments& arguments) {
    using Index = typename Program::Index;
    constexpr int kWidth = Program::kWidth;
    const PoolArguments& pool = arguments.tail;
    if (thread_number() * kWidth >= pool.count) return;
    const auto packets = static_cast<Index>(arguments.loops.sizes[0]);
    const Index pixel = static_cast<Index>(thread_number()) / packets;
    const Index line = pixel / pool.window.width.output;
    const Index image = line / pool.window.height.output;
    Frame<Program> frame{Cursor<Program>{arguments.loops}
                             .template advanced<0, 1>(static_cast<Index>(thread_number()) % packets)
                             .template advanced<1, 2>(image),
                         pool.window, pool.window.height.taps(static_cast<int>(line % pool.window.height.output)),
                         pool.window.width.taps(static_cast<int>(pixel % pool.window.width.output))};
    Program::run(frame);
    static_cast<Packet<Stored, kWidth>*>(pool.to)[thread_number()] = packed<Stored, kWidth>(frame.maxima.values);
    reinterpret_cast<Lanes<int, kWidth>*>(pool.positions)[thread_number()] = frame.maxima.positions;
  }
};

}  // namespace spool::cuda
