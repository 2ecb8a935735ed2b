#include "onnx/import/derived_weights.h"

#include <algorithm>

#include "src/dispatch/lazy_mode.h"

namespace spool::onnx::imported {
namespace {

bool is_settled_weight(const Tensor& weight) {
  const LazyMode* lazy = LazyMode::active();
  return !weight.defined() || (weight.impl().storage->is_steady() && (lazy == nullptr || lazy->is_settled(weight)));
}

}  // namespace

Tensors DerivedWeights::get(std::span<const Tensor> weights, const std::function<Tensors()>& derive) {
  if (!is_inference() || !runs_where_it_is() || !std::ranges::all_of(weights, is_settled_weight)) return derive();
  const LazyMode::Scope at_once(nullptr);
  const std::scoped_lock lock(mutex_);
  if (are_current(weights)) return derived_;

  sources_.clear();
  derived_ = derive();
  for (const Tensor& each : derived_) {
    if (each.defined()) each.impl().storage->is_weight = true;
  }
  for (const Tensor& weight : weights) {
    const std::shared_ptr<Storage> storage = weight.defined() ? weight.impl().storage : nullptr;
    sources_.push_back({storage, storage ? storage->version : 0, view_of(weight)});
  }
  return derived_;
}

bool DerivedWeights::are_current(std::span<const Tensor> weights) const {
  return std::ranges::equal(sources_, weights, [](const Source& source, const Tensor& weight) {
    if (!weight.defined()) return !source.view.present();
    const std::shared_ptr<Storage>& storage = weight.impl().storage;
    return source.storage.lock() == storage && source.version == storage->version &&
           is_same(source.view, view_of(weight));
  });
}

}  // namespace spool::onnx::imported
