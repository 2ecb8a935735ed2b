#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "src/compile/trace/trace.h"

namespace spool::graph {

struct BufferInfo {
  enum class Role : std::uint8_t {
    outside,    ///< It was there before the plan, and is there afterwards.
    held,       ///< A result that someone still holds.
    temporary,  ///< It lives in the arena.
    constant,   ///< Computed from weights alone, and kept from run to run.
  };

  Role role = Role::temporary;
  Device device = {};
  bool is_weight = false;

  bool is_lasting() const { return role == Role::outside || role == Role::held; }
};

/// One call of a back end, on virtual addresses.
struct Instruction {
  enum class Kind : std::uint8_t { pointwise, reduce, matmul, convolve, gather, scatter, transfer, other };

  Kind kind = Kind::other;
  std::string name = {};  ///< The ops that it does the work of.
  Origin origin = {};
  Device device = {};
  /// A matmul reads a, b and a bias; a convolution, the two tensors that it does not compute and a bias. Something that
  /// is updated is both an input and an output.
  std::vector<View> inputs = {};
  std::vector<View> outputs = {};
  bool checks_data = false;  ///< It may find an error in its data, so it runs even if nobody reads its results.
  bool takes_turns = false;  ///< It must not run beside another of which this is true.
  bool moves = false;        ///< Its addresses follow from a scalar, so it cannot be captured.
  int step = 0;              ///< Of the trace. It is kept only for an instruction that no pass has changed.

  // For a pointwise program or a reduction; see ProgramCall.
  std::shared_ptr<const Program> program = nullptr;
  DType arithmetic = DType::f32;
  Shape shape = {};
  int stored_outputs = 0;
  Reducer reducer = Reducer::sum;
  double scale = 1;

  // For a convolution.
  ConvolutionPass pass = ConvolutionPass::output;
  Window window = {};

  int axis = 0;               ///< For a gather, of a table by an index, or a scatter, which also reads values.
  Device source_device = {};  ///< For a transfer.

  /// For any other kind. It is given the inputs, then the outputs.
  std::function<void(Backend&, std::span<const View>)> other = nullptr;

  mutable std::vector<View> resolved = {};  ///< Kept by Bindings, so that a run need only fill in the addresses.

  /// A pointwise instruction that computes in the arithmetic type of its output.
  static Instruction map(const Instruction& like, Program program, std::vector<View> inputs, const View& output);

  /// `operands` are the inputs and the outputs, at their real addresses.
  void run(std::span<const View> operands) const;
  Convolution as_convolution(std::span<const View> operands) const;

  /// Whether bad data ends the run here, where on a GPU it is only noted. What comes before must then have happened,
  /// and what comes after must not, so no write to a lasting buffer moves across it.
  bool may_throw() const { return checks_data && device.kind() == Device::Kind::cpu; }

  /// Whether it is launched as part of a captured run.
  bool is_replayed() const {
    return kind != Kind::transfer && !may_throw() && !moves && backend_of(device).prefers_replay();
  }

  bool is_removed() const { return outputs.empty(); }

  template <class Visit>
  void for_each_view(Visit visit) const {
    for (const View& view : inputs) {
      if (view.present()) visit(view, false);
    }
    for (const View& view : outputs) {
      if (view.present()) visit(view, true);
    }
  }
};

/// How the instructions of a list use one buffer.
struct Usage {
  int reads = 0;
  int writes = 0;
  int first_write = -1;
  int last_use = -1;
  int64_t begin = 0;  ///< The offsets that are touched.
  int64_t end = 0;
};

struct Graph {
  std::vector<BufferInfo> buffers;  ///< The trace's come first.
  std::vector<Instruction> instructions;
  std::vector<Instruction> prologue;  ///< Computes the constant buffers, whenever what they come from has changed.
  /// Single f64 elements that the prologue computes. Unless they are all finite, its constants change the results.
  std::vector<View> must_be_finite;
  std::size_t packed_bytes = 0;  ///< About how much the instructions keep of weights that they have packed.

  /// A new dense buffer.
  View add_buffer(BufferInfo::Role role, Device device, DType dtype, const Shape& shape, const Axes& order);
  View add_buffer(BufferInfo::Role role, Device device, DType dtype, const Shape& shape) {
    return add_buffer(role, device, dtype, shape, all_axes(shape.size()));
  }

  const BufferInfo& info(const View& view) const { return buffers[buffer_of(view)]; }
  /// Whether an absent view, a constant buffer, or a weight that no instruction writes.
  bool is_constant(const View& view, const std::vector<Usage>& usage) const {
    return !view.present() || info(view).role == BufferInfo::Role::constant ||
           (info(view).is_weight && usage[buffer_of(view)].writes == 0);
  }
  bool is_temporary(const View& view) const { return info(view).role == BufferInfo::Role::temporary; }
  bool has_lasting_effect(const Instruction& instruction) const;
  std::vector<Usage> usage(std::span<const Instruction> list) const;
  std::vector<Usage> usage() const { return usage(instructions); }

  void drop_removed();
};

/// Runs each op's kernel against a back end that only takes notes.
Graph lower(const Trace& trace);

/// The bytes from a view's first element to the end of its last.
int64_t span_bytes(const View& view);

/// The view with one element along each axis that repeats it.
View without_repeats(View view);

/// Whether both name the same elements at the same indices, or the same literal.
bool is_same(const View& a, const View& b);

/// False only if no element is in both.
bool may_overlap(const View& a, const View& b);

}  // namespace spool::graph
