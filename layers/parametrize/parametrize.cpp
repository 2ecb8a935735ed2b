#include "spool/nn/parametrize.h"

#include <algorithm>

#include "layers/eval_mode.h"
#include "layers/parametrize/computed_tensor.h"
#include "spool/grad_mode.h"
#include "src/base/error.h"
#include "src/tensor/tensor_impl.h"

namespace spool::nn {
namespace {

std::string path_of(const ComputedTensor& computed, const Module& module) {
  const std::string owner = computed.owner().path(&ModuleState::current(module));
  return (owner.empty() ? "" : owner + ".") + computed.member().name;
}

/// Whether the tensor has another name too, anywhere in the model.
bool is_tied(const ModuleState& owner, const Tensor& parameter) {
  StateDict all;
  owner.root().collect("", false, all);
  return std::ranges::count_if(all, [&](const NamedTensor& each) { return each.tensor.is(parameter); }) > 1;
}

}  // namespace

CachedWeights::CachedWeights(const Module& module)
    : CachedWeights(ModuleState::current(module).computed_tensors(), module) {}

CachedWeights::CachedWeights(std::vector<ComputedTensor*> computed, const Module& module)
    : module_(module), computed_(std::move(computed)) {
  auto next = computed_.begin();
  try {
    for (; next != computed_.end(); ++next) (*next)->acquire();
  } catch (...) {
    std::for_each(computed_.begin(), next, std::mem_fn(&ComputedTensor::release));
    throw;
  }
}

CachedWeights::~CachedWeights() { std::ranges::for_each(computed_, &ComputedTensor::release); }

StateDict CachedWeights::tensors() const {
  StateDict named;
  for (const ComputedTensor* each : computed_) named.push_back({path_of(*each, module_), *each->member().tensor});
  return named;
}

void extend_parametrization(Module& module, const std::string& path, Sequential step) {
  constexpr std::string_view kName = "register_parametrization";
  const FoundParameter found = find_parameter(kName, module, path);
  {
    const NoGrad unrecorded;
    const EvalMode mode(&step);
    const Tensor before = found.values();
    const Tensor after = step(before);
    if (after.shape() != before.shape() || after.dtype() != before.dtype()) {
      fail(kName, "\"{}\" is {} {}, but the parametrization makes {} {} of it", path, before.dtype(), before.shape(),
           after.dtype(), after.shape());
    }
  }
  ComputedTensor* computed = found.member.computed;
  (computed != nullptr ? *computed : ComputedTensor::install(found.owner, found.member, {})).take_step(std::move(step));
}

void remove_parametrizations(Module& module, const std::string& path, const RemoveParametrizationsOptions& options) {
  constexpr std::string_view kName = "remove_parametrizations";
  const FoundParameter found = find_parameter(kName, module, path);
  if (found.member.computed == nullptr) fail(kName, "\"{}\" is not parametrized", path);
  if (!options.leave_parametrized && found.member.computed->length.defined())
    fail(kName, "under weight norm, the trained tensor of \"{}\" is only a direction; leave it parametrized", path);
  Tensor kept = found.original();
  if (options.leave_parametrized) {
    const Tensor values = found.values();
    // The other users of a tied tensor must go on seeing what they saw.
    if (is_tied(found.owner, kept)) {
      kept = parameter(detach(kept));
      kept.impl().is_frozen = found.original().impl().is_frozen;
    }
    kept.copy_(values);
  }
  found.member.computed->uninstall(kept);
}

void merge_parametrizations(Module& module) {
  std::vector<std::string> paths;
  for (const ComputedTensor* each : ModuleState::current(module).computed_tensors())
    paths.push_back(path_of(*each, module));
  // A parametrization may itself be parametrized, and then comes later in the list.
  std::ranges::reverse(paths);
  for (const std::string& path : paths) remove_parametrizations(module, path);
}

}  // namespace spool::nn
