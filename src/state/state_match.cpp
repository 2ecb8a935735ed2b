#include "src/state/state_match.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "spool/grad_mode.h"
#include "src/base/error.h"
#include "src/state/earlier_state.h"
#include "src/state/host_bytes.h"
#include "src/tensor/tensor_impl.h"

namespace spool {
namespace {

bool have_same_bits(const Tensor& first, const Tensor& second) {
  return HostBytes(first).view() == HostBytes(second).view();
}

}  // namespace

std::vector<Tensor> match_state(std::string_view op, const StateDict& expected, const StateDict& given) {
  const StateDict present = with_present_names(expected, given);
  std::unordered_map<std::string_view, Tensor> by_name;
  for (const auto& [name, tensor] : present) by_name.emplace(name, tensor);

  std::string problems;
  std::unordered_set<std::string_view> known;
  std::unordered_map<const TensorImpl*, Tensor> found;
  for (const auto& [name, tensor] : expected) {
    known.insert(name);
    const auto entry = by_name.find(name);
    if (entry == by_name.end()) continue;
    const Tensor& value = entry->second;
    found.emplace(&tensor.impl(), value);
    if (value.shape() != tensor.shape() || is_floating(value.dtype()) != is_floating(tensor.dtype())) {
      problems += fmt::format("\n  {} is {} {}, but must be {} {}", name, value.dtype(), value.shape(), tensor.dtype(),
                              tensor.shape());
    } else if (!is_floating(tensor.dtype()) && !converts_exactly(value, tensor.dtype())) {
      problems += fmt::format("\n  {} is {}, and has values that {} cannot hold", name, value.dtype(), tensor.dtype());
    }
  }
  std::vector<Tensor> values;
  for (const auto& [name, tensor] : expected) {
    const auto entry = by_name.find(name);
    values.push_back(entry == by_name.end() ? found[&tensor.impl()] : entry->second);
    if (!values.back().defined()) problems += fmt::format("\n  {} is missing", name);
  }
  for (const auto& [name, tensor] : present) {
    if (!known.contains(name)) problems += fmt::format("\n  {} is not expected", name);
  }
  if (!problems.empty()) fail(op, "the stored state does not fit:{}", problems);
  return values;
}

bool converts_exactly(const Tensor& value, DType dtype) {
  return value.dtype() == dtype || have_same_bits(value, detach(value).to(dtype).to(value.dtype()));
}

void PendingWrites::add(const StateDict& targets, const StateDict& given) {
  const std::vector<Tensor> values = match_state(op_, targets, given);
  std::vector<Write> writes = writes_;
  std::string problems;
  std::string conflicts;
  // Whatever needs memory comes before the first write.
  for (std::size_t index = 0; index < targets.size(); ++index) {
    const auto& [name, target] = targets[index];
    if (values[index].is(target)) continue;
    if (repeats_elements(target.shape(), target.strides()))
      problems += fmt::format("\n  {} is an expanded tensor, whose elements share memory", name);
    writes.push_back({name, target, detach(values[index]).to(target.device())});
  }
  std::map<const Storage*, std::vector<const Write*>> by_memory;
  for (const Write& write : writes) by_memory[write.target.impl().storage.get()].push_back(&write);
  for (Write& write : writes) {
    if (by_memory.contains(write.value.impl().storage.get())) write.value = write.value.clone();
  }
  for (std::size_t index = writes_.size(); index < writes.size() && problems.empty(); ++index) {
    const std::vector<const Write*>& sharing = by_memory[writes[index].target.impl().storage.get()];
    if (sharing.size() > 1 && sharing.back() == &writes[index]) conflicts += conflict_among(sharing);
  }
  if (!problems.empty() || !conflicts.empty()) fail(op_, "the stored state does not fit:{}{}", problems, conflicts);
  writes_ = std::move(writes);
}

// The targets may be any views of one memory, so the writes are tried on a stand-in for it.
std::string PendingWrites::conflict_among(const std::vector<const Write*>& writes) {
  const TensorImpl& first = writes[0]->target.impl();
  const auto count = static_cast<int64_t>(first.storage->bytes) / size_of(first.dtype);
  const Tensor memory = blank("load", {count}, first.dtype, Device::cpu());
  const auto place = [&](const Write* write) {
    return alias(memory, write->target.shape(), write->target.strides(), write->target.impl().offset);
  };
  const auto value = [&](const Write* write) { return write->value.to(Device::cpu()).to(first.dtype); };
  for (const Write* write : writes) place(write).copy_(value(write));
  if (std::ranges::all_of(writes, [&](const Write* write) { return have_same_bits(place(write), value(write)); }))
    return "";
  std::string names;
  for (const Write* write : writes) names += (names.empty() ? "" : " and ") + write->name;
  return fmt::format("\n  {} are tied, but their stored values differ", names);
}

void PendingWrites::commit() const {
  const NoGrad unrecorded;
  for (const Write& write : writes_) write.target.copy_(write.value);
}

void copy_state(std::string_view op, const StateDict& targets, const StateDict& given) {
  PendingWrites writes(op);
  writes.add(targets, given);
  writes.commit();
}

void all_or_nothing(const std::function<void(detail::Undo&)>& load) {
  detail::Undo undo;
  try {
    load(undo);
  } catch (...) {
    for (; !undo.empty(); undo.pop_back()) {
      try {
        undo.back()();
      } catch (const std::exception&) {
        continue;  // A part that refuses its own state must not keep the others from theirs, or hide the cause.
      }
    }
    throw;
  }
}

}  // namespace spool
