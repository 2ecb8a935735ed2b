#include "spool/nn/sequential.h"

#include "layers/module_state.h"
#include "src/base/error.h"

namespace spool::nn {

Tensor Sequential::operator()(const Tensor& x) {
  return with_hooks(x, [this](const Tensor& input) { return run(input, 0, size()); });
}

Tensor Sequential::run(Tensor x, std::size_t first, std::size_t end) {
  if (end > size()) fail("Sequential", "cannot run up to step {} of {}", end, size());
  for (std::size_t index = first; index < end; ++index) {
    const Step& step = steps_[index];
    x = step.function ? step.function(x) : get_submodule(step.name).call(x);
  }
  return x;
}

Module& Sequential::append_function(const std::string& name, std::function<Tensor(const Tensor&)> function) {
  return append(name, Sequential(std::move(function)));
}

void Sequential::add_step(const std::string& name) {
  get_submodule(name).module_state().access = ModuleState::Access::hooks_and_replacement;
  steps_.push_back({name});
}

const std::string& Sequential::name_at(std::int64_t index) const {
  const std::int64_t count = std::ssize(steps_);
  if (index < -count || index >= count) fail("Sequential", "index {} is out of range for {} steps", index, count);
  const Step& step = steps_[index < 0 ? index + count : index];
  if (step.function) fail("Sequential", "step {} is a plain function, and so has no module", index);
  return step.name;
}

// The steps that a constructor has added stay, since their functions may refer to this module's own children.
void Sequential::copy_settings_from(const Module& original) {
  const std::vector<Step>& all = static_cast<const Sequential&>(original).steps_;
  while (size() < all.size()) steps_.push_back(all[size()]);
}

}  // namespace spool::nn
