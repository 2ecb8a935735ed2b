#include "spool/compile.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "spool/ops/random.h"
#include "src/base/finally.h"
#include "src/base/per_thread.h"
#include "src/compile/plan_cache.h"
#include "src/compile/trace/early_checks.h"
#include "src/dispatch/export_mode.h"
#include "src/dispatch/lazy_mode.h"

namespace spool {
namespace {

using graph::Readiness;

/// A longer trace runs in parts, which bounds its memory and the time to plan it.
constexpr int kMostSteps = 50'000;
constexpr std::size_t kMostBuffers = 200'000;

/// Traces one call of a compiled function.
class Tracing final : public LazyMode {
 public:
  explicit Tracing(PlanCache& plans) : plans_(plans) {}

  bool defer(const Call& call, std::span<const Tensor> outputs) override {
    // The body may read or write such memory itself, right before the op and right after it.
    const bool is_volatile = std::ranges::any_of(call.inputs, [](const Tensor& input) {
      return input.defined() && !is_literal(input) && input.impl().storage->is_volatile();
    });
    const bool is_watched = std::ranges::any_of(
        outputs, [](const Tensor& output) { return output.defined() && output.impl().storage->has_raw_reader; });
    const Readiness readiness = is_volatile || is_watched ? Readiness::urgent : checks_.examine(call);
    const bool is_urgent = readiness == Readiness::urgent;
    if (is_urgent || trace_.step_count() == kMostSteps || trace_.entries().size() > kMostBuffers) flush();
    if (is_urgent && keeps_devices()) return false;
    trace_.append(call, outputs, readiness == Readiness::checked);
    has_placed_ops_ |= dispatch_context().origin.device.has_value();
    if (is_urgent) flush();
    return true;
  }

  void flush() override {
    const auto finish = [&] {
      trace_.publish_results();
      trace_.clear();
      checks_.clear();
    };
    int failed_step = 0;
    try {
      if (trace_.step_count() > 0) {
        trace_.seal();
        plans_.run(trace_, has_placed_ops_, failed_step);
      }
    } catch (...) {
      finish();
      for (; !repairs_.empty(); repairs_.pop_back()) repairs_.back().second(failed_step >= repairs_.back().first);
      throw;
    }
    finish();
    repairs_.clear();
  }

  void on_failure(std::function<void(bool)> repair) override {
    repairs_.emplace_back(trace_.step_count(), std::move(repair));
  }

  bool is_settled(const Tensor& tensor) const override { return trace_.is_settled(tensor); }
  bool holds(const Storage& storage) const override { return trace_.holds(storage); }
  bool keeps_devices() const override { return !plans_.has_placement() && !dispatch_context().origin.device; }

 private:
  /// A thread has one tracing at a time, and they share the trace's capacity.
  static graph::Trace& thread_trace() { return per_thread<graph::Trace>(); }

  PlanCache& plans_;
  graph::Trace& trace_ = thread_trace();
  graph::EarlyChecks checks_{trace_};
  bool has_placed_ops_ = false;
  std::vector<std::pair<int, std::function<void(bool)>>> repairs_;  ///< Each with the number of steps before it.
};

/// Drops every kernel, and marks its results as having no values.
class ShapeInference final : public LazyMode {
 public:
  ~ShapeInference() override {
    for (const auto& [storage, version] : versions_) storage->version = version;
  }

  bool defer(const Call& /*call*/, std::span<const Tensor> outputs) override {
    for (const Tensor& output : outputs) {
      if (!output.defined()) continue;
      const std::shared_ptr<Storage>& storage = output.impl().storage;
      if (storage->buffer.data() == nullptr) without_values(output);
      if (storage->buffer.data() != nullptr) versions_.try_emplace(storage, storage->version);
    }
    return true;
  }

  void flush() override {}
  bool runs_kernels() const override { return false; }
  bool holds(const Storage& /*storage*/) const override { return false; }

 private:
  std::unordered_map<std::shared_ptr<Storage>, std::uint64_t> versions_;  ///< Of what was not really written.
};

}  // namespace

PlaceOn::PlaceOn(Device device) : previous_(dispatch_context().origin.device) {
  if (!dispatch_context().is_compiling)
    fail("PlaceOn", "only a compiled function can place its ops; elsewhere, move tensors with to()");
  backend_of(device);
  dispatch_context().origin.device = device;
}

PlaceOn::~PlaceOn() { dispatch_context().origin.device = previous_; }

CompiledBase::CompiledBase(const CompileOptions& options) : plans_(std::make_shared<PlanCache>(options)) {
  for (const auto& [op, device] : options.placement.ops) backend_of(device);
  backend_of(options.placement.fallback.value_or(Device::cpu()));
}

PlanReport CompiledBase::plan() const { return plans_->last_plan(); }
CompileStats CompiledBase::stats() const { return plans_->stats(); }

void CompiledBase::trace_and_run(const std::function<void()>& body) const {
  if (dispatch_context().is_compiling && plans_->has_placement()) {
    fail("compile", "a function with a placement cannot be called from another compiled function; use PlaceOn");
  }
  const Override compiling(dispatch_context().is_compiling, true);

  // Within another compiled function, or an export, the ops simply become part of that.
  if (LazyMode::active() != nullptr || ExportMode::active() != nullptr || !plans_->start_call()) return body();
  Tracing tracing(*plans_);
  try {
    const LazyMode::Scope scope(&tracing);
    body();
  } catch (...) {
    tracing.flush();
    throw;
  }
  tracing.flush();
}

std::vector<TensorSpec> infer_shapes(const std::function<Tensors(const Tensors&)>& function,
                                     const std::vector<TensorSpec>& inputs) {
  LazyMode::flush_active();
  const Finally restore{[state = get_rng_state()] { set_rng_state(state); }};
  ShapeInference inference;
  const LazyMode::Scope scope(&inference);
  Tensors arguments;
  for (const auto& [shape, dtype, device] : inputs) {
    arguments.push_back(without_values(blank("infer_shapes", shape, dtype, device)));
  }
  std::vector<TensorSpec> results;
  for (const Tensor& output : function(arguments)) results.push_back({output.shape(), output.dtype(), output.device()});
  return results;
}

}  // namespace spool
