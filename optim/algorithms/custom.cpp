#include "spool/optim/custom.h"

#include <algorithm>
#include <mutex>
#include <set>

#include "optim/update_rule.h"
#include "spool/autocast.h"
#include "spool/compile.h"
#include "spool/ops/creation.h"
#include "src/ops/elementwise/pointwise.h"

namespace spool::optim {
namespace {

/// Rules, plans and profiles keep views of names.
std::string_view checked_name(const std::string& name) {
  if (name.empty() || name.find('.') != std::string::npos)
    fail("CustomOptimizer", "the name \"{}\" is empty, or has a dot in it", name);
  static std::mutex mutex;
  static auto& names = *new std::set<std::string>();
  const std::scoped_lock lock(mutex);
  return *names.insert(name).first;
}

UpdateRule::Moments moments_of(const Algorithm& algorithm) {
  // A checkpoint has these beside the moments.
  std::set<std::string> taken{"counts", "held_grad", "remainder"};
  UpdateRule::Moments moments;
  for (const std::string& name : algorithm.moments) {
    if (!taken.insert(name).second) fail("CustomOptimizer", "the name \"{}\" is taken", name);
    moments.push_back(checked_name(name));
  }
  return moments;
}

/// A rule that is written with ops on whole tensors. Compiling it fuses those, also in an eager step.
class TensorRule final : public UpdateRule {
 public:
  TensorRule(const Algorithm& algorithm, const CustomOptions& options)
      : UpdateRule(
            checked_name(algorithm.name), options, moments_of(algorithm),
            [](auto rate, auto update) { return std::vector{rate, update}; }, nullptr),
        update_(algorithm.update) {
    if (!update_) fail(name, "the algorithm has no update");
  }

  void run(Operands operands) override { compiled_(operands); }

 private:
  Update prepare(const Operands& operands) const {
    const Tensors& tensors = operands.tensors;
    const Tensor& param = tensors[0];
    const auto given = std::span(tensors).subspan(operands.written);
    const auto as_tensor = [&](const Tensor& number) {
      return is_literal(number) ? full({}, *number.impl().literal, {DType::f64, param.device()})
                                : number.to(DType::f64);
    };
    // What the rule writes in place must not count unless the update proceeds.
    const auto own = [&](const Tensor& state) { return operands.guarded ? state.clone() : detach(state); };
    Update update{own(param), {}, at_least_f32(given[0]) * given[1], as_tensor(given[2]), as_tensor(given[3])};
    for (const Tensor& moment : std::span(tensors).subspan(1, moments.size())) update.moments.push_back(own(moment));
    if (const auto limit = preparation.clip_value) update.grad = clamp(update.grad, -*limit, *limit);
    if (has_remainder(param.dtype())) {
      // A remainder that does not round away belongs to a weight that has been overwritten since.
      const Tensor exact = at_least_f32(param) + tensors[operands.written - 1];
      update.weight = where(exact.to(param.dtype()) == param, exact, param);
    }
    return update;
  }

  void apply(const Operands& operands) const {
    const NoGrad unrecorded;
    const Autocast unrounded(DType::f32);
    const auto targets = std::span(operands.tensors).first(operands.written);
    const Tensor& param = targets[0];
    Update update = prepare(operands);
    update_(update);
    if (update.moments.size() != moments.size())
      fail(name, "the update must leave {} moments, but left {}", moments.size(), update.moments.size());

    Tensors results{update.weight.to(param.dtype())};
    results.insert(results.end(), update.moments.begin(), update.moments.end());
    if (has_remainder(param.dtype())) results.push_back(update.weight - results[0]);
    for (std::size_t index = 0; index < results.size(); ++index) {
      Tensor& result = results[index];
      if (result.shape() != param.shape())
        fail(name, "the update made {} of a weight or a moment of shape {}", result.shape(), param.shape());
      if (operands.guarded) result = where(operands.tensors.back(), result, targets[index]);
      // A rule may keep the old weight as a moment, or shift its moments along.
      const auto is_overwritten = [&](const Tensor& target) {
        return !target.is(targets[index]) && target.impl().storage == result.impl().storage;
      };
      if (std::ranges::any_of(targets, is_overwritten)) result = result.clone();
    }
    for (std::size_t index = 0; index < results.size(); ++index) {
      const TensorImpl& result = results[index].impl();
      const TensorImpl& target = targets[index].impl();
      if (result.storage != target.storage || result.strides != target.strides) targets[index].copy_(results[index]);
    }
  }

  std::function<void(Update&)> update_;
  // Every update then rounds alike, so that a resumed run matches the unbroken one.
  Compiled<std::function<void(const Operands&)>> compiled_{[this](const Operands& operands) { apply(operands); },
                                                           {.plan_at_once = true}};
};

}  // namespace

CustomOptimizer::CustomOptimizer(const Tensors& params, const Algorithm& algorithm, const CustomOptions& options)
    : Optimizer(params, options.lr, std::make_unique<TensorRule>(algorithm, options)),
      algorithm_(algorithm),
      options_(options) {}

void CustomOptimizer::add_group(const Tensors& params, const CustomOptions& options,
                                const std::function<void(Update&)>& update) {
  const Algorithm own{algorithm_.name, algorithm_.moments, update ? update : algorithm_.update};
  add(params, options.lr, std::make_unique<TensorRule>(own, inherit(options, options_)), moments_of(own));
}

}  // namespace spool::optim
