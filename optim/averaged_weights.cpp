#include "spool/optim/averaged_weights.h"

#include <algorithm>
#include <unordered_map>

#include "layers/module_state.h"
#include "optim/lasting_state.h"
#include "spool/ops/creation.h"
#include "src/ops/elementwise/pointwise.h"
#include "src/state/state_match.h"

namespace spool::optim {
namespace {

constexpr std::string_view kName = "AveragedWeights";

}  // namespace

AveragedWeights::AveragedWeights(const nn::Module& model, const AveragedWeightsOptions& options)
    : model_(nn::ModuleState::current(model).lifetime),
      model_state_(model.state_dict()),
      decay_(options.decay),
      count_(full({}, 0)) {
  if (decay_ && !(*decay_ >= 0 && *decay_ <= 1)) fail(kName, "the decay must be from 0 to 1, but is {}", *decay_);
  StateDict averaged = model.named_parameters();
  for (const NamedTensor& each : options.use_buffers ? model.named_buffers() : StateDict()) {
    if (is_floating(each.tensor.dtype())) averaged.push_back(each);
  }
  if (averaged.empty()) fail(kName, "the model has no parameters");
  for (const auto& [name, tensor] : averaged) entries_.push_back({name, tensor, at_least_f32(detach(tensor)).clone()});
}

void AveragedWeights::require_same_model() const {
  const std::shared_ptr<const nn::ModuleState> model = model_.lock();
  if (!model) return;
  StateDict now;
  for (const bool buffers : {false, true}) model->collect("", buffers, now);
  const auto is_same = [](const NamedTensor& a, const NamedTensor& b) {
    return a.name == b.name && a.tensor.is(b.tensor);
  };
  const auto [changed, old] = std::ranges::mismatch(now, model_state_, is_same);
  if (changed == now.end() && old == model_state_.end()) return;
  fail(kName, "the model's \"{}\" has been added, replaced or removed; make the average after changing the model",
       (changed != now.end() ? *changed : *old).name);
}

// The count is on the device, so that it agrees with the averages even if a compiled step fails before it gets here.
void AveragedWeights::update() {
  if (applications_ > 0) fail(kName, "cannot update while the average is applied to the model");
  require_same_model();
  const NoGrad unrecorded;
  const OriginScope origin("averaged_weights");
  convert_state(count_, entries_[0].source.device(), DType::i64);
  const Tensor count = count_.to(DType::f64);
  const Tensor share = decay_ ? where(count == 0, ones_like(count), 1 - *decay_) : 1 / (count + 1);
  const auto blend = [](Value average, Value now, Value weight) {
    return where(weight == 1, now, average + weight * (now - average));
  };
  for (auto& [name, source, average] : entries_) {
    convert_state(average, source.device(), arithmetic_type(source.dtype()));
    update_in_place(program_of<3>(blend), std::array{average, source, share.to(source.device())});
  }
  count_ += 1;
}

StateDict AveragedWeights::weights() const {
  require_same_model();
  std::unordered_map<const TensorImpl*, const Tensor*> averages;
  for (const Entry& entry : entries_) averages.emplace(&entry.source.impl(), &entry.average);
  StateDict state = model_state_;
  for (auto& [name, tensor] : state) {
    if (const Tensor* average = averages[&tensor.impl()]) tensor = average->to(tensor.dtype());
  }
  return state;
}

StateDict AveragedWeights::state_dict() const {
  StateDict state{{"n_averaged", count_}};
  for (const Entry& entry : entries_) state.push_back({"average." + entry.name, entry.average});
  return state;
}

void AveragedWeights::load_state_dict(const StateDict& state) {
  for (auto& [name, source, average] : entries_)
    convert_state(average, source.device(), arithmetic_type(source.dtype()));
  copy_state(kName, state_dict(), state);
}

// Whatever needs memory comes before the first write.
AveragedWeights::Applied::Applied(AveragedWeights& average) : average_(average) {
  average.require_same_model();
  const NoGrad unrecorded;
  for (auto& [name, source, values] : average.entries_) {
    convert_state(values, source.device(), arithmetic_type(source.dtype()));
    own_values_.push_back(source.clone());
  }
  for (const Entry& entry : average.entries_) entry.source.copy_(entry.average);
  ++average.applications_;
}

AveragedWeights::Applied::~Applied() {
  const NoGrad unrecorded;
  for (std::size_t index = 0; const Entry& entry : average_.entries_)
    entry.source.copy_(own_values_[index++].to(entry.source.device()));
  --average_.applications_;
}

}  // namespace spool::optim
