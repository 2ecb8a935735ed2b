#include <algorithm>

#include "optim/update_rule.h"
#include "spool/ops/creation.h"
#include "spool/optim/optimizer.h"
#include "src/core/op.h"
#include "src/core/state_match.h"
#include "src/ops/copy.h"

// The names and shapes of an optimizer's state do not depend on how far it has got: what it has yet to make is zeros.

namespace spool::optim {

StateDict Optimizer::state_dict() const {
  if (std::ranges::any_of(entries_, &Entry::applied)) fail(rule().name, "a step is open; end it or cancel it first");
  StateDict state;
  const auto put = [&](const std::string& name, const Tensor& tensor, const Shape& shape) {
    state.push_back({fmt::format("{}.{}", rule().name, name), tensor.defined() ? tensor : zeros({}).expand(shape)});
  };
  put("counts", tensor<int64_t>({steps_, held_batches_, held_scale_.defined()}), {});
  put("held_scale", held_scale_, {});
  put("skipped_steps", skipped_steps_, {});
  for (int number = 0; const Group& group : groups_) {
    if (group.schedule.memory()) put(fmt::format("schedule{}", number), tensor(*group.schedule.memory()), {});
    ++number;
  }
  for (int number = 0; const Entry& entry : entries_) {
    put(fmt::format("{}.counts", number), tensor<int64_t>({entry.updates, entry.held_grad.defined()}), {});
    for (int index = 0; index < groups_[entry.group].rule->state_count; ++index) {
      put(fmt::format("{}.moment{}", number, index), entry.state.empty() ? Tensor() : entry.state[index],
          entry.param.shape());
    }
    if (rule().preparation.accumulate > 1)
      put(fmt::format("{}.held_grad", number), entry.held_grad, entry.param.shape());
    ++number;
  }
  return state;
}

void Optimizer::load_state_dict(const StateDict& state) {
  const Tensors values = match_state(rule().name, state_dict(), state);
  auto next = values.begin();
  const std::vector<int64_t> counts = next++->to_vector<int64_t>();
  const Tensor held_scale = *next++;
  const Tensor skipped_steps = next++->to(DType::f64).clone();
  std::vector<std::vector<double>> memories;
  for (const Group& group : groups_)
    memories.push_back(group.schedule.memory() ? next++->to_vector<double>() : std::vector<double>());

  std::vector<Entry> entries;
  for (const Entry& old : entries_) {
    // In the parameter's memory order, as an unbroken run has it.
    const auto like_parameter = [&](const Tensor& value) {
      return copy_in_order(detach(value).to(old.param.device()).to(arithmetic_type(old.param.dtype())),
                           memory_order(old.param));
    };
    const std::vector<int64_t> own = next++->to_vector<int64_t>();
    Entry& entry = entries.emplace_back(Entry{.param = old.param, .group = old.group, .updates = own[0]});
    while (std::ssize(entry.state) < groups_[old.group].rule->state_count)
      entry.state.push_back(like_parameter(*next++));
    if (own[1] != 0 && rule().preparation.accumulate > 1) entry.held_grad = like_parameter(*next);
    if (rule().preparation.accumulate > 1) ++next;
  }

  entries_ = std::move(entries);
  steps_ = counts[0];
  held_batches_ = counts[1];
  held_scale_ = counts[2] != 0 ? held_scale : Tensor();
  skipped_steps_ = skipped_steps;
  for (std::size_t group = 0; group < groups_.size(); ++group) {
    if (groups_[group].schedule.memory()) *groups_[group].schedule.memory() = memories[group];
  }
}

}  // namespace spool::optim
