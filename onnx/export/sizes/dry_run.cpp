#include "onnx/export/sizes/dry_run.h"

#include <algorithm>
#include <utility>

namespace spool::onnx {
namespace {

constexpr int64_t kMostElements = 1 << 18;

// What a storage can be awaited from.
constexpr char kLater = 0;
constexpr char kNever = 1;

bool is_out_of_reach(const Tensor& tensor) {
  if (!tensor.defined() || is_literal(tensor)) return false;
  const void* source = tensor.impl().storage->awaited_from;
  return source != nullptr && (source != &kLater || tensor.numel() > kMostElements);
}

void mark(std::span<const Tensor> tensors, const void* source) {
  for (const Tensor& tensor : tensors) {
    if (tensor.defined() && tensor.impl().storage->awaited_from != &kNever)
      tensor.impl().storage->awaited_from = source;
  }
}

}  // namespace

DryRun::~DryRun() {
  for (const Kernel& kernel : waiting_) mark(kernel.outputs(), &kNever);
}

bool DryRun::defer(const Call& call, std::span<const Tensor> outputs) {
  ++kernel_count_;
  mark(outputs, &kLater);
  if (std::ranges::any_of(call.inputs, is_out_of_reach) || std::ranges::any_of(outputs, is_out_of_reach)) {
    mark(outputs, &kNever);
  } else {
    Tensors operands(call.inputs.begin(), call.inputs.end());
    operands.insert(operands.end(), outputs.begin(), outputs.end());
    waiting_.push_back({&call.op, call.attributes, std::move(operands), call.inputs.size()});
  }
  return true;
}

void DryRun::flush() {
  const std::vector<Kernel> kernels = std::exchange(waiting_, {});
  for (const Kernel& kernel : kernels) mark(kernel.outputs(), nullptr);
  for (const Kernel& kernel : kernels) {
    // An operand may since have been overwritten in place, with values that come from an input.
    if (std::ranges::any_of(kernel.operands, is_out_of_reach)) {
      mark(kernel.outputs(), &kNever);
      continue;
    }
    std::vector<View> views;
    for (const Tensor& operand : kernel.operands) views.push_back(view_of(operand));
    launch_kernel(*kernel.op, kernel.attributes, kernel.outputs()[0].device(), views, kernel.input_count);
  }
}

}  // namespace spool::onnx
