#include <algorithm>
#include <cmath>

#include "layers/initial_values.h"
#include "layers/parametrize/computed_tensor.h"
#include "spool/nn/parametrize.h"
#include "spool/ops/matmul.h"

namespace spool::nn {
namespace {

constexpr std::string_view kName = "add_lora";

/// Adds a product of low rank to a weight, which counts as a matrix whose rows are its first axis.
class LoRA : public Module {
 public:
  LoRA(std::int64_t inputs, std::int64_t outputs, const LoRAOptions& options)
      : down_(param("lora_A", uniform_for_fan({options.rank, inputs}, inputs))),
        up_(param("lora_B", zeros({outputs, options.rank}))),
        options_(options) {
    constructed_from<LoRA>(inputs, outputs, options);
  }

  Tensor operator()(const Tensor& weight) const {
    const Tensor scaled = up_ * (options_.alpha / static_cast<double>(options_.rank));
    const Tensor change =
        options_.fan_in_fan_out ? matmul(down_.transpose(0, 1), scaled.transpose(0, 1)) : matmul(scaled, down_);
    return weight + change.reshape(weight.shape());
  }

 private:
  Tensor& down_;
  Tensor& up_;
  LoRAOptions options_;
};

/// The dotted names of the parameters with two or more axes, whether or not they are parametrized, but not of the
/// parametrizations' own.
void list_matrices(const ModuleState& state, const std::string& prefix, std::vector<std::string>& paths) {
  for (const ModuleState::Member& member : state.members) {
    if (!member.child) {
      if (!member.is_buffer && member.tensor->defined() && member.tensor->dim() >= 2 && member.tensor->numel() > 0)
        paths.push_back(prefix + member.name);
    } else if (member.name != ComputedTensor::kScope) {
      list_matrices(member.child->module_state(), prefix + member.name + ".", paths);
    }
  }
}

bool matches(const std::string& path, const std::string& target) {
  const std::string dotted = "." + path;
  return dotted.ends_with("." + target) || dotted.ends_with("." + target + ".weight");
}

}  // namespace

void add_lora(Module& model, const std::vector<std::string>& targets, const LoRAOptions& options) {
  positive(kName, "the rank", options.rank);
  if (!std::isfinite(options.alpha)) fail(kName, "alpha must be finite, but is {}", options.alpha);
  if (targets.empty()) fail(kName, "got no targets");
  std::vector<std::string> paths;
  list_matrices(ModuleState::current(model), "", paths);
  for (const std::string& target : targets) {
    if (std::ranges::none_of(paths, [&](const std::string& path) { return matches(path, target); }))
      fail(kName, "no weight of two or more axes has a name that ends in \"{0}\" or \"{0}.weight\"", target);
  }
  std::erase_if(paths, [&](const std::string& path) {
    return std::ranges::none_of(targets, [&](const std::string& target) { return matches(path, target); });
  });

  std::vector<LoRA> adapters;
  for (const std::string& path : paths) {
    const Tensor& weight = find_parameter(kName, model, path).original();
    const std::int64_t rows = weight.size(0);
    const std::int64_t columns = weight.numel() / rows;
    LoRA& adapter =
        adapters.emplace_back(options.fan_in_fan_out ? LoRA(rows, columns, options) : LoRA(columns, rows, options));
    adapter.to(weight.dtype());
    adapter.to(weight.device());
  }
  // The adapters of an earlier call go on training.
  std::vector<Module*> earlier = model.modules();
  std::erase_if(earlier,
                [](const Module* each) { return dynamic_cast<const LoRA*>(each) == nullptr || each->is_frozen(); });
  model.freeze();
  std::ranges::for_each(earlier, &Module::unfreeze);
  for (std::size_t index = 0; index < paths.size(); ++index)
    register_parametrization(model, paths[index], std::move(adapters[index]));
}

}  // namespace spool::nn
