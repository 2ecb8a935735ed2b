#pragma once

// The kernels' arguments, which the host fills in. This header is also compiled by NVRTC.

#include "src/ir/window.h"

namespace spool::cuda {

inline constexpr int kBlockThreads = 256;
inline constexpr int kWarpThreads = 32;

/// Where kernels note an error in the data. It is host memory that the device can write.
struct FaultRecord {
  long long fault;
  long long value;
  long long limit;
};

/// A number as its arithmetic type's bits, in the low bytes.
using NumberBits = long long;

/// The host writes this as a list of 64-bit words, since its size differs from kernel to kernel.
template <int kRank, int kOperands>
struct LoopArguments {
  struct Operand {
    long long data;  ///< An address, or a literal's NumberBits.
    long long strides[kRank];
  };

  long long sizes[kRank];  ///< The innermost first.
  Operand operands[kOperands];
};

struct PointwiseTail {
  long long threads;
  long long count;        ///< The iterations of all loops.
  long long part;         ///< How far the outermost loop moves with each turn.
  long long first_block;  ///< Not 0 only in a batch.
};

struct IndexedTail {
  long long threads;
  long long turns;       ///< How many values each thread moves.
  long long table_size;  ///< Along the indexed axis.
  long long table_stride;
};

struct ReduceTail {
  long long kept_count;
  long long reduced_count;
  long long reducing_threads;  ///< How many threads of a block share a result; a power of two.
  void* partials;              ///< If the grid has several rows: [rows, kept_count] for each total.
  unsigned* finished;          ///< For each column of the grid, how many of its blocks are done. Zero between launches.
};

/// See StepLoop. Strides are in elements.
struct StepLoopTail {
  const void* left;
  long long left_step_stride;
  long long left_row_stride;
  const void* right;
  long long right_row_stride;
  long long right_column_stride;
  void* product;
  long long depth;
  long long gates;           ///< The blocks of columns.
  long long cluster_blocks;  ///< How many thread blocks share the hidden units.
  long long units;           ///< For each of them.
  long long splits;          ///< How many threads share the depth of a column.
};

template <class Loops, class Tail>
struct Arguments {
  Loops loops;
  Tail tail;
};

/// An integer that is given, or is in the device's memory.
struct IntegerSource {
  const long long* address;
  long long value;

  constexpr unsigned long long get() const { return address != nullptr ? *address : value; }
};

struct FillArguments {
  void* out;
  long long count;
  IntegerSource seed;
  IntegerSource offset;
};

/// The most that a kernel's arguments may take, and what they could before CUDA 12.1.
inline constexpr int kArgumentBytes = 32760;
inline constexpr int kSmallArgumentBytes = 4096;

/// Arguments for several kernels of one source, which follow each other in the grid.
template <class Each, int kBytes>
struct Batch {
  long long count;
  Each parts[(kBytes - sizeof(long long)) / sizeof(Each)];
};

struct MergeArguments {
  const void* keys;
  const long long* from;  ///< Positions, sorted within each run; null before the first round.
  long long* to;
  long long count;
  long long length;  ///< Of a row.
  long long run_length;
  long long descending;
};

struct PoolArguments {
  Window window;
  const void* from;
  void* to;
  int* positions;
  long long channels;
  long long count;  ///< The elements of `to`.
};

struct CrossEntropyArguments {
  const void* logits;
  const long long* targets;
  void* statistics;
  long long rows;
  long long classes;
  long long ignore_index;
  double smoothing;
  void* per_row;  ///< The losses, or their gradients.
  long long per_row_stride;
  void* out;  ///< Whether each row counts, or the logits' gradient.
};

}  // namespace spool::cuda
