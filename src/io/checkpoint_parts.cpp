#include "src/io/checkpoint_parts.h"

#include "spool/grad_mode.h"
#include "src/base/error.h"
#include "src/tensor/tensor_impl.h"

// How each kind of part is loaded from a checkpoint.

namespace spool::detail {
namespace {

/// The one tensor of a part whose kind is "number", "vector" or "tensor".
Tensor plain_value(const StateDict& state, const std::string& kind) {
  const bool is_version1 = state.size() == 1 && state[0].name == "value" &&
                           (kind == "tensor" || state[0].tensor.dim() == (kind == "vector" ? 1 : 0));
  if (!is_version1 && (state.size() != 1 || state[0].name != kind))
    fail("load", "it is a {}, but a part of another kind was stored; give the parts in the order of the save", kind);
  return state[0].tensor;
}

void require_exact(const Tensor& value, DType dtype) {
  const auto family = [](DType each) { return std::pair(each == DType::boolean, is_floating(each)); };
  if (family(value.dtype()) != family(dtype) || !converts_exactly(value, dtype))
    fail("load", "it is {}, and cannot hold the {} that was stored", dtype, value.dtype());
}

/// A part's state is no copy, and its `load_state_dict` may write to those very tensors or replace them. So both the
/// values and the tensors go back.
std::function<void()> way_back(StateDict state, std::function<void(const StateDict&)> set) {
  struct Backup {
    Tensor tensor;
    Tensor values;
    std::uint64_t version;
  };
  std::vector<Backup> backups;
  for (const auto& [name, tensor] : state) {
    if (!tensor.defined()) continue;
    const Tensor values = tensor.device() == Device::cpu() ? detach(tensor).clone() : detach(tensor).to(Device::cpu());
    backups.push_back({tensor, values, tensor.impl().storage->version});
  }
  return [state = std::move(state), set = std::move(set), backups = std::move(backups)] {
    for (const auto& [tensor, values, version] : backups) {
      const NoGrad unrecorded;
      if (tensor.impl().storage->version != version) tensor.copy_(values.to(tensor.device()));
    }
    set(state);
  };
}

}  // namespace

Slot module_slot(nn::Module& module) {
  return {[&module](const StateDict& state, Loading& loading) { loading.writes.add(module.state_dict(), state); }};
}

Slot optimizer_slot(optim::Optimizer& optimizer) {
  return {
      .load = [&optimizer](const StateDict& state, Loading& loading) { optimizer.load_revocably(state, loading.undo); },
      .reads_others = true};
}

Slot loader_slot(data::LoaderBase& loader) {
  return {[&loader](const StateDict& state, Loading& loading) { loader.load_revocably(state, loading.undo); }};
}

Slot tensor_slot(Tensor& tensor) {
  const auto load = [&tensor](const StateDict& state, Loading& loading) {
    const bool is_parameter = tensor.defined() && tensor.impl().is_parameter;
    const Tensor value = state.empty() && !is_parameter ? Tensor() : plain_value(state, "tensor");
    if (tensor.defined() && value.defined()) {
      if (!is_parameter) require_exact(value, tensor.dtype());
      return loading.writes.add(state_of(tensor), state_of(value));
    }
    loading.undo.emplace_back([&tensor, old = tensor] { tensor = old; });
    tensor = value;
  };
  return {load, tensor.defined() ? std::optional(tensor.dtype()) : std::nullopt};
}

Slot plain_slot(const StateDict& state, std::function<void(const Tensor&)> set) {
  const auto load = [old = state[0], set = std::move(set)](const StateDict& stored, Loading& loading) {
    const Tensor value = plain_value(stored, old.name);
    require_exact(value, old.tensor.dtype());
    loading.undo.emplace_back([old, set] { set(old.tensor); });
    set(value);
  };
  return {load, state[0].tensor.dtype()};
}

Slot custom_slot(std::function<StateDict()> get, std::function<void(const StateDict&)> set) {
  return {[get = std::move(get), set = std::move(set)](const StateDict& state, Loading& loading) {
    loading.undo.push_back(way_back(get(), set));
    set(state);
    // Once more, in case it derives something from a module's weights.
    loading.after_writes.emplace_back([set, state] { set(state); });
  }};
}

}  // namespace spool::detail
