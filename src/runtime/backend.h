#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "spool/device.h"
#include "src/base/error.h"
#include "src/ir/cell.h"
#include "src/ir/program.h"
#include "src/ir/reducer.h"
#include "src/ir/rnn.h"
#include "src/ir/view.h"
#include "src/ir/window.h"
#include "src/runtime/allocator.h"

namespace spool {

/// A program with its operands, the inputs first. The inputs broadcast to `shape`.
struct ProgramCall {
  const Program& program;
  DType arithmetic;
  const Shape& shape;
  std::span<const View> operands;
  int stored_outputs =
      0;  ///< In a reduction: how many of the first outputs are not reduced, but stored as by `pointwise`.

  std::span<const View> inputs() const { return operands.first(program.inputs.size()); }
  std::span<const View> outputs() const { return operands.subspan(program.inputs.size()); }
};

/// Multiplies a dense matrix by one that was given earlier, and adds a dense bias if one was announced.
using PreparedProduct = std::function<void(const View& left, const View& bias, const View& out)>;

/// One kernel of a sequence that is to be replayed. Tasks in one lane run in order, and lanes run side by side.
struct ReplayTask {
  static constexpr int kLanes = 4;

  std::function<void()> run;
  int lane = 0;
  std::vector<int> waits_for = {};  ///< Earlier tasks in other lanes.
};

/// The three bilinear maps of a convolution, each named after what it computes from the other two.
enum class ConvolutionPass : std::uint8_t { output, input, weight };

struct Convolution {
  ConvolutionPass pass;
  Window window;
  View input;
  View weight;
  View output;
  View bias = {};  ///< Optional, and only when computing the output.

  const View& result() const {
    if (pass == ConvolutionPass::output) return output;
    return pass == ConvolutionPass::input ? input : weight;
  }
};

/// Computes convolutions that differ from one that was given earlier only in where their images are.
using PreparedConvolution = std::function<void(const Convolution&)>;

/// Cross entropy with class indices. All views are dense, and all but the targets are f32 or all f64.
struct CrossEntropy {
  View logits;      ///< [rows, classes].
  View targets;     ///< [rows] of i64.
  View statistics;  ///< [rows, 2]: each row's maximum, and the log of its sum of exponentials after subtracting that.
  int64_t ignore_index;
  double smoothing;
};

/// One device's memory and kernels, by op family. Shapes have been checked, and nothing is empty unless a function
/// says so. Inputs may have any strides. Outputs are dense: images and convolution weights channels-last, and the rest
/// row-major, except where a function takes any strides. Work may be queued; errors in data then surface at the next
/// `download` or `synchronize`.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string description() const = 0;
  /// Equal for processes that use the same GPU, whatever index each knows it by.
  virtual std::string hardware_id() const { return ""; }
  virtual Allocator& allocator() = 0;
  /// False if its kernels are known to be unable to use memory at this address.
  virtual bool can_reach(const void* /*address*/) const { return true; }
  virtual void upload(const void* host, void* device, std::size_t bytes) = 0;
  virtual void download(const void* device, void* host, std::size_t bytes) = 0;
  virtual void synchronize() = 0;

  /// Waits for the queued work, and leaves its errors for `download` or `synchronize` to throw.
  virtual void wait() noexcept {}

  /// The queue that kernels go to, if there is one, for libraries that add work to it.
  virtual void* native_stream() { return nullptr; }

  /// Runs a program on every element. The outputs have the call's shape, which may be empty, and any strides. An
  /// output may be an input, but must not otherwise overlap one.
  virtual void pointwise(const ProgramCall& call) = 0;

  /// Runs one program on several small sets of operands, which do not depend on each other.
  virtual void pointwise_batch(std::span<const ProgramCall> calls) {
    for (const ProgramCall& call : calls) pointwise(call);
  }

  /// Runs a program on every element, and reduces its results over the axes on which the outputs, all of one shape and
  /// with any strides, are broadcast. Floating-point results are multiplied by `scale`.
  virtual void reduce(const ProgramCall& call, Reducer reducer, double scale) = 0;

  /// Fills an i64 vector with 0, 1, 2, ...
  virtual void iota(const View& out) = 0;

  /// Fills f32 or f64 with uniform numbers in [0, 1), or i64 with 63 random bits; see philox.h. The seed and the
  /// offset are literals or single i64 elements.
  virtual void random(const View& seed, const View& offset, const View& out) = 0;

  /// `values[..., i, ...] = table[..., index[..., i, ...], ...]` along an axis. Any strides.
  virtual void gather(const View& table, int axis, const View& index, const View& values) = 0;

  /// The transpose of `gather`: folds `values` into `table`, which is f32, f64 or i64. Any strides.
  virtual void scatter(const View& table, int axis, const View& index, const View& values, Reducer reducer) = 0;

  /// Running sums along the middle axis of dense [outer, length, inner] views, both f32, f64 or i64.
  virtual void cumsum(const View& input, const View& output) = 0;

  /// For each row of the dense matrix `keys`, of f32, f64 or i64: the first positions in sorted order, as many as the
  /// i64 matrix `order` has columns. Equal keys keep their order, and NaN is the largest.
  virtual void sort(const View& keys, bool descending, const View& order) = 0;

  /// `out = a · b + bias` for matrices, or for equal batches of them. `bias` [columns] is optional.
  virtual void matmul(const View& a, const View& b, const View& bias, const View& out) = 0;

  /// Prepares many products of `rows` rows with one right-hand matrix, which must not change meanwhile.
  virtual PreparedProduct prepare_product(int64_t rows, const View& right, bool with_bias) = 0;

  virtual void convolve(const Convolution& convolution) = 0;

  /// Prepares many convolutions with one weight, which must not change meanwhile.
  virtual PreparedConvolution prepare_convolution(const Convolution& /*like*/) {
    return [this](const Convolution& convolution) { convolve(convolution); };
  }

  /// Also stores, as i32, where in its image plane each maximum was found.
  virtual void max_pool(const Window& window, const View& input, const View& output, const View& positions) = 0;
  virtual void average_pool(const Window& window, const View& input, const View& output) = 0;
  virtual void average_pool_backward(const Window& window, const View& output_grad, const View& input_grad) = 0;

  /// Writes the statistics, and for each row its loss and whether it counts (1) or is ignored (0).
  virtual void cross_entropy(const CrossEntropy& problem, const View& losses, const View& counted) = 0;
  /// `loss_grad` is [rows], with any stride.
  virtual void cross_entropy_backward(const CrossEntropy& problem, const View& loss_grad, const View& logits_grad) = 0;

  virtual void recur(const Recurrence& recurrence) = 0;
  virtual void recur_backward(const Recurrence& recurrence, const RecurrenceGradients& gradients) = 0;

  /// How the back end would run a whole recurrent layer, if it does that better than `recur`.
  virtual std::optional<WholeLayer> offer_layer(const RnnSizes& /*sizes*/) { return std::nullopt; }
  /// Runs an offered layer; backward if the call has gradients. Two such calls must not run side by side.
  virtual void run_layer(const WholeLayer& /*layer*/, const LayerCall& /*call*/) {
    fail("recurrent layer", "its gradient must be computed on the device on which it ran");
  }

  /// Whether a fixed sequence of kernels on fixed addresses is better launched through `capture`.
  virtual bool prefers_replay() const = 0;

  /// A function that does what the tasks would, as often as it is called. They have just been run, with the same
  /// arguments; this does not run them.
  virtual std::function<void()> capture(std::vector<ReplayTask> tasks) = 0;

  // Short forms of `pointwise`.

  /// Computes in the arithmetic type of the last output.
  void map(const Program& program, std::initializer_list<View> operands) {
    const View& out = *(operands.end() - 1);
    pointwise({program, arithmetic_type(out.dtype), out.shape, operands});
  }
  void copy(const View& source, const View& destination) {
    const DType wider = promote_types(source.literal ? DType::boolean : source.dtype, destination.dtype);
    const bool from_real_literal = source.literal && is_floating(source.dtype) && !is_floating(wider);
    const std::array operands{source, destination};
    pointwise(
        {Program::identity(), from_real_literal ? DType::f64 : arithmetic_type(wider), destination.shape, operands});
  }
  void fill(const View& destination, Number value) { copy(View::of(value), destination); }
};

/// Dense memory that lives for the length of a kernel.
class Scratch {
 public:
  Scratch() = default;
  Scratch(Backend& backend, DType dtype, const Shape& shape) : Scratch(backend, dtype, shape, all_axes(shape.size())) {}
  Scratch(Backend& backend, DType dtype, const Shape& shape, const Axes& order)
      : buffer_(backend.allocator(), shape.numel() * size_of(dtype)),
        view_{buffer_.data(), dtype, shape, dense_strides(shape, order)} {}

  const View& view() const { return view_; }

 private:
  Buffer buffer_;
  View view_;
};

/// The settings of the process, as a back end in another library sees them.
class Settings {
 public:
  virtual ~Settings() = default;
  virtual Tf32Mode tf32_mode() const = 0;
  virtual bool is_deterministic() const = 0;
};

/// What libspool_cuda.so exports under the name `kCudaFactory`. The back end is never destroyed. Throws if the device
/// is unusable, as it is if its results differ from those of `cpu`.
using CudaFactory = Backend*(int index, const Settings& settings, Backend& cpu);
inline constexpr const char* kCudaFactory = "spool_make_cuda_backend_v2";

/// Also in libspool_cuda.so: how many GPUs are visible. It starts none of them.
using CudaCounter = int();
inline constexpr const char* kCudaCounter = "spool_count_cuda_devices_v1";

/// While one lives, its thread's CPU kernels start no other threads. Defined by the CPU kernels.
class SingleThreaded {
 public:
  [[nodiscard]] SingleThreaded();
  ~SingleThreaded();
  SingleThreaded(const SingleThreaded&) = delete;
  SingleThreaded& operator=(const SingleThreaded&) = delete;
};

/// Defined by the CPU kernels.
Backend& cpu_backend(int index = 0);
inline constexpr int kLogicalCpus = 8;

}  // namespace spool
