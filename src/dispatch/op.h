#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "spool/tensor.h"
#include "src/base/error.h"
#include "src/dispatch/attributes.h"
#include "src/dispatch/host_access.h"
#include "src/ir/kernel_sink.h"
#include "src/runtime/devices.h"
#include "src/tensor/tensor_impl.h"

namespace spool {

using Tensors = std::vector<Tensor>;
class Saved;
struct Op;

/// An op with its arguments. Optional inputs that were left out are undefined tensors.
struct Call {
  const Op& op;
  std::span<const Tensor> inputs;
  const Attributes& attributes;
  Device device;         ///< The device of all its inputs.
  bool has_run = false;  ///< Its results exist, so it goes only to the modes that look at those.

  /// Describes a result on the call's device.
  Tensor result(const Shape& shape, DType dtype) const;
  Tensor result(const Shape& shape, DType dtype, const Axes& order) const;
};

/// A call as its kernel rule sees it.
struct Launch {
  const Op& op;
  KernelSink& sink;
  const Attributes& attributes;
  std::span<const View> operands;  ///< The inputs, then the outputs.
  std::span<const View> inputs;
  std::span<const View> outputs;

  void emit(ir::Kernel&& kernel) const { sink.emit(std::move(kernel)); }

  /// A copy of the operands, for a kernel that takes them all.
  Views all_operands() const { return {operands.begin(), operands.end()}; }
};

/// The tensors that a gradient rule reads, as bit masks by position. The last bit stands for all later ones too.
struct Saves {
  std::uint32_t inputs = 0;
  std::uint32_t outputs = 0;
  bool other_factor = false;  ///< Each of the first two inputs, if the other one needs a gradient.
};

inline constexpr Saves kSavesInputs{.inputs = ~0U};
inline constexpr Saves kSavesOutput{.outputs = 1};
inline constexpr Saves kSavesOtherFactor{.other_factor = true};

/// An input of indices, on which a kernel faults unless they are from 0 to below `size`.
struct IndexInput {
  int position;
  int64_t size;
  std::optional<int64_t> ignored = std::nullopt;  ///< A further value that is allowed.
};

/// An op is data: a name and its rules.
struct Op {
  std::string_view name;

  /// Checks the arguments and describes the results: blank tensors, views of inputs, or for a write in place the inputs
  /// themselves. It does not touch any element.
  Tensors (*shape)(const Call&) = nullptr;

  /// Emits the kernels that compute the results. Views have none. It is not called if every result is empty.
  void (*kernel)(const Launch&) = nullptr;

  Saves saves = {};

  /// The gradients for the inputs, written with ops. They may be undefined where they are zero or not wanted, and are
  /// summed and converted to each input's shape and dtype afterwards. An op without a rule passes no gradient.
  Tensors (*gradient)(const Saved&) = nullptr;

  /// A fused op in elementary ops, for second derivatives and for exporters that do not know it. The op must save its
  /// inputs.
  Tensors (*decomposition)(const Call&) = nullptr;

  /// How many of the leading results carry gradients. The others are by-products.
  int differentiable_outputs = 1 << 30;

  /// Whether the result is a view of a part of the input. Its gradient is then added into that part of the input's, so
  /// that taking a sequence apart step by step does not cost the whole sequence for each step.
  bool views_a_part = false;

  /// For an op whose first input alone gets a gradient, and only in a few places: adds that to a total of f32 or f64,
  /// in place, so that many such ops cost what they touch.
  void (*add_gradient)(const Saved&, const Tensor& total) = nullptr;

  /// Whether its kernels go through the same rows one after the other, so that eager code does well to join them too.
  bool has_row_kernels = false;

  /// The inputs that its kernels pack, as a bit mask by position. Inference keeps the packed copies of weights.
  std::uint32_t packed_inputs = 0;

  bool is_pointwise = false;  ///< Its kernel is one program, which `compile` can fuse with its neighbours.

  // For an op whose kernel may find an error in its data, so that `compile` can find it at the op.
  IndexInput (*index_input)(const Call&) = nullptr;
  bool (*checks_values)(const Call&) = nullptr;  ///< Only for a pointwise op with one result.
};

/// The one doorway for every op: applies the shape rule, records the call on the tape, and passes it through the
/// thread's modes to its kernel.
Tensors run_op(const Op& op, std::span<const Tensor> inputs, const Attributes& attributes = {});

/// The same, for the first result alone.
inline Tensor apply(const Op& op, std::initializer_list<Tensor> inputs, const Attributes& attributes = {}) {
  return std::move(run_op(op, inputs, attributes).front());
}

/// Calls an op's kernel rule on its inputs and outputs, and runs what that emits.
void launch_kernel(const Op& op, const Attributes& attributes, Device device, std::span<const View> operands,
                   std::size_t input_count);

/// Whether this thread's ops neither record gradients nor compute them.
bool is_inference();

/// For inference: gives each input that the op packs the cache of its storage, if `storage_of(position)` is a weight's.
template <class StorageOf>
void attach_packs(const Op& op, std::span<View> inputs, StorageOf storage_of) {
  for (std::uint32_t rest = op.packed_inputs; rest != 0; rest &= rest - 1) {
    const std::size_t position = std::countr_zero(rest);
    if (position >= inputs.size()) return;
    Storage* storage = inputs[position].present() ? storage_of(position) : nullptr;
    if (storage != nullptr && storage->is_steady()) inputs[position].packs = &storage->packs.get(storage->bytes);
  }
}

bool has_elements(std::span<const Tensor> outputs);

/// Notes the writes in place of a call, which make saved tensors and packed weights stale.
void count_writes(const Call& call, std::span<const Tensor> outputs);

/// The device of the inputs. Throws in the name of `op` if they are on several.
Device common_device(std::string_view op, std::span<const Tensor> inputs);

inline Tensor Call::result(const Shape& shape, DType dtype) const { return blank(op.name, shape, dtype, device); }

inline Tensor Call::result(const Shape& shape, DType dtype, const Axes& order) const {
  return blank(op.name, shape, dtype, device, order);
}

}  // namespace spool
