#include <algorithm>
#include <charconv>
#include <iterator>
#include <map>
#include <tuple>

#include "optim/rates/rates.h"
#include "optim/update_rule.h"
#include "spool/ops/creation.h"
#include "spool/ops/elementwise.h"
#include "spool/optim/optimizer.h"
#include "src/dispatch/op.h"
#include "src/ops/layout/copy.h"
#include "src/state/earlier_state.h"
#include "src/state/state_match.h"

// But for the rates, the names and shapes of an optimizer's state do not depend on how far it has got: what it has yet
// to make is zeros.

namespace spool::optim {
namespace {

Tensor or_zeros(const Tensor& tensor, const Shape& shape) {
  return tensor.defined() ? tensor : zeros({}).expand(shape);
}

/// The names of what an entry keeps for each element.
UpdateRule::Moments state_names(const UpdateRule& rule, const Tensor& param) {
  UpdateRule::Moments names = rule.moments;
  if (has_remainder(param.dtype())) names.emplace_back("remainder");
  return names;
}

/// A state need not have the remainders that are expected: the run may have had other dtypes, or have kept none.
StateDict with_remainders_of(const StateDict& expected, StateDict state) {
  std::map<std::string, Tensor> stored;
  const auto is_remainder = [](const NamedTensor& each) { return each.name.ends_with(".remainder"); };
  for (const NamedTensor& each : state) {
    if (is_remainder(each)) stored.emplace(each.name, each.tensor);
  }
  std::erase_if(state, is_remainder);
  for (const NamedTensor& each : expected) {
    if (is_remainder(each)) state.push_back({each.name, or_zeros(stored[each.name], each.tensor.shape())});
  }
  return state;
}

/// The position and the rest of a name such as "Adam.3.counts", if it is that of a parameter's entry.
std::optional<std::pair<std::size_t, std::string>> split_position(const std::string& name) {
  const char* end = name.data() + name.size();
  std::size_t position = 0;
  const auto [rest, error] = std::from_chars(name.data() + (name.find('.') + 1), end, position);
  return error == std::errc() ? std::optional(std::pair(position, std::string(rest, end))) : std::nullopt;
}

/// Moves each parameter's entries to the position that it has now. One that had none gets those of `blank`.
StateDict at_present_positions(const StateDict& state, const Tensors& params, const StateDict& blank) {
  const auto count = std::ranges::count_if(
      state, [](const NamedTensor& each) { return split_position(each.name) && each.name.ends_with(".counts"); });
  const std::vector<std::optional<std::size_t>> earlier = earlier_positions(params, count);
  if (earlier.empty()) return state;
  StateDict moved;
  for (const auto& [name, tensor] : state) {
    const auto parts = split_position(name);
    if (!parts) {
      moved.push_back({name, tensor});
    } else if (const auto found = std::ranges::find(earlier, parts->first); found != earlier.end()) {
      const std::string optimizer = name.substr(0, name.find('.'));
      moved.push_back({fmt::format("{}.{}{}", optimizer, found - earlier.begin(), parts->second), tensor});
    }
  }
  for (const auto& [name, tensor] : blank) {
    if (const auto parts = split_position(name); parts && !earlier[parts->first])
      moved.push_back({name, zeros({}, {tensor.dtype()}).expand(tensor.shape())});
  }
  return moved;
}

}  // namespace

StateDict Optimizer::state_without_rates() const {
  if (std::ranges::any_of(entries_, &Entry::applied)) fail(rule().name, "a step is open; end it or cancel it first");
  StateDict state;
  const auto put = [&](const std::string& name, const Tensor& tensor, const Shape& shape) {
    state.push_back({fmt::format("{}.{}", rule().name, name), or_zeros(tensor, shape)});
  };
  put("counts", tensor<int64_t>({steps_, held_batches_, held_scale_.defined()}), {});
  put("held_scale", held_scale_, {});
  for (int number = 0; const Entry& entry : entries_) {
    put(fmt::format("{}.counts", number), tensor<int64_t>({entry.updates_made(), entry.held_grad.defined()}), {});
    for (std::size_t index = 0; const std::string_view name : state_names(*rules_[entry.group], entry.param)) {
      put(fmt::format("{}.{}", number, name), index < entry.state.size() ? entry.state[index++] : Tensor(),
          entry.param.shape());
    }
    if (rule().preparation.accumulate > 1)
      put(fmt::format("{}.held_grad", number), whole_held_grad(entry), entry.param.shape());
    ++number;
  }
  return state;
}

StateDict Optimizer::state_dict() const {
  StateDict state = state_without_rates();
  std::ranges::move(rates_->state_dict(steps_), std::back_inserter(state));
  return state;
}

// Version 1 numbers the moments, and has one count of skipped updates, which the parameters' counts include. Anything
// that does not fit is left for `match_state` to name.
StateDict Optimizer::from_version1(StateDict state) const {
  state = at_present_positions(state, parameters(), state_without_rates());
  std::unordered_map<std::string, NamedTensor*> by_name;
  for (NamedTensor& each : state) by_name.emplace(each.name, &each);
  const auto full_name = [&](const auto& name) { return fmt::format("{}.{}", rule().name, name); };
  const auto skipped = by_name.at(full_name("skipped_steps"))->tensor.item<int64_t>();
  StateDict added;
  for (std::size_t number = 0; number < entries_.size(); ++number) {
    const auto own_name = [&](const auto& name) { return full_name(fmt::format("{}.{}", number, name)); };
    if (NamedTensor* counts = by_name[own_name("counts")]; counts != nullptr && counts->tensor.shape() == Shape{2})
      counts->tensor = maximum(counts->tensor - tensor<int64_t>({skipped, 0}), 0);
    const UpdateRule& own = *rules_[entries_[number].group];
    for (const std::string_view moment : own.moments) {
      const auto old = std::ranges::find(own.version1_moments, moment);
      if (old == own.version1_moments.end()) {
        added.push_back({own_name(moment), or_zeros({}, entries_[number].param.shape())});
      } else if (NamedTensor* stored = by_name[own_name(fmt::format("moment{}", old - own.version1_moments.begin()))]) {
        stored->name = own_name(moment);
      }
    }
  }
  std::erase_if(state, [name = full_name("skipped_steps")](const NamedTensor& each) { return each.name == name; });
  state.insert(state.end(), added.begin(), added.end());
  return state;
}

void Optimizer::load_state_dict(const StateDict& state) {
  all_or_nothing([&](spool::detail::Undo& undo) { load_revocably(state, undo); });
}

void Optimizer::load_revocably(const StateDict& state, spool::detail::Undo& undo) {
  StateDict rates;
  StateDict rest;
  for (const NamedTensor& each : state) (rates_->owns(each.name) ? rates : rest).push_back(each);
  const bool is_version1 =
      std::ranges::count(rest, fmt::format("{}.skipped_steps", rule().name), &NamedTensor::name) > 0;
  const StateDict expected = state_without_rates();
  const Tensors values =
      match_state(rule().name, expected, with_remainders_of(expected, is_version1 ? from_version1(rest) : rest));
  auto next = values.begin();
  const std::vector<int64_t> counts = next++->to_vector<int64_t>();
  const Tensor held_scale = next++->clone();

  std::vector<Entry> entries;
  for (const Entry& old : entries_) {
    // In the parameter's memory order, as an unbroken run has it.
    const auto like_parameter = [&](const Tensor& value) {
      return copy_in_order(detach(value).to(old.param.device()).to(arithmetic_type(old.param.dtype())),
                           memory_order(old.param));
    };
    const std::vector<int64_t> own = next++->to_vector<int64_t>();
    Entry& entry = entries.emplace_back(Entry{.param = old.param, .group = old.group, .updates = own[0]});
    entry.state.resize(state_names(*rules_[old.group], old.param).size());
    for (Tensor& each : entry.state) each = like_parameter(*next++);
    if (own[1] != 0 && rule().preparation.accumulate > 1) entry.held_grad = like_parameter(*next);
    if (rule().preparation.accumulate > 1) ++next;
  }

  auto progress = std::tie(entries_, steps_, held_batches_, held_scale_);
  undo.emplace_back(
      [progress, old = std::tuple(entries_, steps_, held_batches_, held_scale_)]() mutable { progress = old; });
  progress = std::tuple(std::move(entries), counts[0], counts[1], counts[2] != 0 ? held_scale : Tensor());
  is_version1 ? rates_->load_version1(rates, undo) : rates_->load(rates, steps_, undo);
}

}  // namespace spool::optim
