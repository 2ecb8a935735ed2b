#include "src/autograd/unused_inputs.h"

#include <map>
#include <utility>

#include "src/dispatch/node.h"

namespace spool {
namespace {

/// A value on the tape: a node's output, or a parameter.
using Source = std::pair<const void*, int>;

Source source_of(const Port& port) {
  if (port.producer) return {port.producer.get(), port.output_index};
  return {port.parameter.handle().get(), 0};
}

Source source_of(const TensorImpl& impl) {
  if (impl.node) return {impl.node.get(), impl.output_index};
  return {&impl, 0};
}

bool only_moves_values(const Node& node) {
  const bool is_view = node.op.kernel == nullptr && node.op.shape != nullptr;
  return !node.ports.empty() && (is_view || node.op.name == "copy" || node.op.name == "transfer");
}

}  // namespace

void check_unused_inputs(std::span<const Tensor> outputs, std::span<const Tensor> unused) {
  std::map<Source, Shape> originals;
  for (const Tensor& input : unused) {
    const TensorImpl& impl = input.impl();
    if (!impl.base && impl.recorded_writes > 0) {
      fail("gradients",
           "an input of shape {} has been changed in place, and the outputs do not depend on its present value; write "
           "`a = a + b` instead of `a += b`, and keep the tensor that was used",
           input.shape());
    }
    if (impl.base) originals.emplace(source_of(*impl.base), input.shape());
    for (const Node* node = impl.node.get(); node != nullptr && only_moves_values(*node);
         node = node->ports[0].producer.get()) {
      originals.emplace(source_of(node->ports[0]), input.shape());
    }
  }
  if (originals.empty()) return;
  const auto check = [&](const Source& used) {
    const auto found = originals.find(used);
    if (found == originals.end()) return;
    fail("gradients",
         "an input of shape {} is a view or a copy that was not used, of a tensor that was; take the gradient for that "
         "tensor, and then the same view of the gradient",
         found->second);
  };
  for (const Tensor& output : outputs) check(source_of(output.impl()));
  for_each_input_in_history(outputs, [&](const Port& port) { check(source_of(port)); });
}

}  // namespace spool
