#pragma once

#include <optional>
#include <source_location>
#include <span>
#include <string_view>

#include "src/dispatch/lazy_mode.h"

namespace spool {

/// Watches the ops of one thread, which keeps no gradients meanwhile.
class ExportMode : public ModeAt<ExportMode, Level::exporting> {
 public:
  struct Entry {
    std::string_view name;
    std::span<const Tensor> inputs;
    const Attributes& attributes;
    std::span<const Tensor> outputs;
  };

  void dispatch(const Call& call, Tensors& outputs) final {
    if (call.op.decomposition != nullptr && !takes_whole(call.op.name)) {
      outputs = call.op.decomposition(call);
      return;
    }
    record({call.op.name, call.inputs, call.attributes, outputs});
    redispatch(call, outputs);
  }

  /// Whether it wants to see an op that is made of others as one entry. If not, it sees the parts.
  virtual bool takes_whole(std::string_view name) const = 0;

  /// Called when an op has passed its shape rule, before its kernel runs. Throwing cancels the op.
  virtual void record(const Entry& entry) = 0;

  /// Called before a tensor's elements are copied to the host.
  virtual void before_read(const Tensor& tensor) = 0;

  /// Whether a condition holds, or a size stays the same, each time that the model gets to this place, whatever the
  /// sizes of its inputs.
  virtual bool holds_always(bool condition, std::source_location place) = 0;
  virtual bool stays_fixed(int64_t size, std::source_location place) = 0;

  /// While kernels are skipped: how many of the flags to take as set, or nothing if their values can be read.
  virtual std::optional<int64_t> guess_count(const Tensor& flags) = 0;
};

/// The condition for a shortcut that depends on sizes. An export needs the same ops at every size, so there it is true
/// only if it holds at all of them. The other branch must therefore be right even where the condition holds.
inline bool at_every_size(bool condition, std::source_location place = std::source_location::current()) {
  ExportMode* exporter = ExportMode::active();
  return exporter == nullptr ? condition : exporter->holds_always(condition, place);
}

/// False in an export in which this size follows a dynamic axis.
inline bool is_fixed_size(int64_t size, std::source_location place = std::source_location::current()) {
  ExportMode* exporter = ExportMode::active();
  return exporter == nullptr || exporter->stays_fixed(size, place);
}

/// Runs `body`, a function made of other ops, so that an exporter can see one entry under `name` in their place. `body`
/// returns a tensor or a vector of them.
template <class Inputs = std::initializer_list<Tensor>, class Body>
auto composite(std::string_view name, const Inputs& inputs, const Attributes& attributes, Body body) {
  const OriginScope origin(name);
  ExportMode* exporter = ExportMode::active();
  if (exporter == nullptr || !exporter->takes_whole(name)) return body();
  const ExportMode::Scope hidden(nullptr);
  auto result = body();
  std::span<Tensor> outputs;
  if constexpr (std::is_same_v<decltype(result), Tensor>) {
    outputs = {&result, 1};
  } else {
    outputs = result;
  }
  // The body may have returned an input as it was, but to an exporter that would look like a write in place.
  for (Tensor& output : outputs) {
    if (output.defined()) output = alias(output);
  }
  exporter->record({name, inputs, attributes, outputs});
  return result;
}

}  // namespace spool
