#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "spool/tensor.h"

#pragma GCC visibility push(default)
namespace spool {

/// Where the kernels of a compiled function run. Tensors stay on their own devices as far as the caller can tell; the
/// plan makes the copies that are needed. An op's gradient runs where the op did.
struct Placement {
  std::map<std::string, Device> ops = {};         ///< By the name that a plan's text shows, such as "conv2d".
  std::optional<Device> fallback = std::nullopt;  ///< For the other ops. By default, the device of their tensors.
};

/// While it lives, places this thread's ops on a device, whatever the Placement says. Throws outside a compiled
/// function.
class PlaceOn {
 public:
  [[nodiscard]] explicit PlaceOn(Device device);
  ~PlaceOn();
  PlaceOn(const PlaceOn&) = delete;
  PlaceOn& operator=(const PlaceOn&) = delete;

 private:
  std::optional<Device> previous_;
};

struct CompileOptions {
  Placement placement = {};
  /// The most memory that plans may keep between calls. The plan used last is kept whatever its size.
  std::size_t cache_bytes = std::size_t{1} << 30;
  /// Plan a trace at its first call, not its second. Every call then rounds alike, so that a run which is resumed from
  /// a checkpoint matches the unbroken one bit for bit. It costs a few milliseconds for each new shape.
  bool plan_at_once = false;
};

/// What a plan does at each call.
struct PlanReport {
  std::string text;      ///< A line for each kernel, with shapes and dtypes.
  std::string graphviz;  ///< The same as a graph, for `dot`.
  int ops = 0;           ///< How many ops that compute something were traced.
  int kernels = 0;
  int device_copies = 0;
  std::size_t arena_bytes = 0;  ///< The memory that all temporaries share.
  bool is_one_launch = false;   ///< On CUDA: whether its kernels there are launched as one graph.
  double build_seconds = 0;
  std::size_t workspace_bytes = 0;  ///< What the arena has on top of that, for the scratch memory of kernels.
};

struct CompileStats {
  std::int64_t plans_built = 0;
  std::int64_t planned_runs = 0;    ///< Traces that ran as a plan.
  std::int64_t unplanned_runs = 0;  ///< Traces that ran op by op.
  std::size_t cached_bytes = 0;
};

class PlanCache;

/// The part of a compiled function that does not depend on its type.
class CompiledBase {
 public:
  /// The plan that ran last. Throws if none has: most traces get a plan only when a second call has them.
  PlanReport plan() const;
  CompileStats stats() const;

 protected:
  explicit CompiledBase(const CompileOptions& options);

  /// Calls `body` while tracing, then runs the trace, also if `body` throws.
  void trace_and_run(const std::function<void()>& body) const;

 private:
  std::shared_ptr<PlanCache> plans_;
};

template <class Function>
class Compiled : public CompiledBase {
 public:
  Compiled(Function function, const CompileOptions& options) : CompiledBase(options), function_(std::move(function)) {}

  template <class... Arguments>
    requires std::is_invocable_v<Function&, Arguments...>
  auto operator()(Arguments&&... arguments) {
    using Result = std::remove_cvref_t<std::invoke_result_t<Function&, Arguments...>>;
    const auto call = [&]() -> Result { return function_(std::forward<Arguments>(arguments)...); };
    if constexpr (std::is_void_v<Result>) {
      trace_and_run(call);
    } else {
      std::optional<Result> result;
      trace_and_run([&] { result.emplace(call()); });
      return Result(std::move(*result));
    }
  }

 private:
  Function function_;
};

/// Makes any function of tensors faster, without changing what it means. Its body runs at every call, but its ops are
/// only traced; the trace selects a fused, memory-planned program, which then runs. Threads may call it at once. Pass a
/// module as `std::ref(model)`.
///
/// Errors in shapes throw at the op, and on the CPU so do errors in data that the function was given. Errors in data
/// that it computed, and running out of memory, throw at the next read or on return. Reading a result that was then not
/// reached throws too.
template <class Function>
Compiled<Function> compile(Function function, const CompileOptions& options = {}) {
  return {std::move(function), options};
}

/// A tensor without its elements.
struct TensorSpec {
  Shape shape;
  DType dtype = DType::f32;
  Device device = Device::cpu();

  bool operator==(const TensorSpec&) const = default;
};

/// What `function` would return for such inputs. It runs no kernel, takes no memory for elements, and changes no
/// tensor. Throws if the function reads a value that it computed, or calls an optimizer.
std::vector<TensorSpec> infer_shapes(const std::function<std::vector<Tensor>(const std::vector<Tensor>&)>& function,
                                     const std::vector<TensorSpec>& inputs);

}  // namespace spool
#pragma GCC visibility pop
