#include "src/compile/plan/sequence.h"

#include <unordered_map>

#include "src/dispatch/profile_mode.h"
#include "src/runtime/runner.h"

namespace spool::graph {

Sequence::Sequence(std::span<const Instruction> instructions, int first) : instructions_(instructions), first_(first) {
  steps_.reserve(instructions.size());
  std::unordered_map<int, PackCache*> groups;
  for (const Instruction& instruction : instructions) {
    Step& step = steps_.emplace_back(Step{instruction.kernel, &backend_of(instruction.device)});
    step.kernel.for_each_operand([&](View& view, ir::Access /*access*/) {
      if (view.present()) addresses_.push_back({&view, buffer_of(view), offset_of(view)});
      if (view.literal_slot >= 0) scalars_.push_back({&view, view.literal_slot});
    });

    View* weight = step.kernel.weight();
    const auto [owner, is_last, group] = instruction.packing;
    if (owner == Packing::Owner::buffer) packs_.push_back({weight, buffer_of(*weight)});
    if (owner != Packing::Owner::group) continue;
    if (!groups.contains(group)) groups[group] = &group_packs_.emplace_back(weight->dense_bytes());
    weight->packs = groups[group];
    if (is_last) step.last_use_of = weight->packs;
  }
}

void Sequence::bind(const Bindings& bindings) {
  for (const auto& [operand, buffer, offset] : addresses_) operand->data = bindings.addresses[buffer] + offset;
  for (const Patch& patch : packs_) patch.operand->packs = bindings.packs[patch.source];
  for (const Patch& patch : scalars_) {
    const Bindings::Scalar& scalar = bindings.scalars[patch.source];
    patch.operand->literal = scalar.literal;
    patch.operand->data = scalar.element;
    patch.operand->dtype = scalar.dtype;
  }
  if (bindings.workspaces.empty()) return;
  for (int position = first_; Step& step : steps_) step.workspace = bindings.workspaces[position++];
}

void Sequence::run(int& done) {
  // The last run may have thrown, or have ended a group in another sequence.
  for (PackCache& packs : group_packs_) packs.clear();
  ProfileMode* profile = ProfileMode::active();
  for (int index = 0; index < size(); ++index, ++done) {
    if (profile == nullptr) {
      run_one(index);
    } else {
      const Instruction& instruction = instructions_[index];
      profile->time(instruction.name, instruction.device, instruction.kernel.output_bytes(), [&] { run_one(index); });
    }
  }
}

bool Sequence::run_one(int index) {
  Step& step = steps_[index];
  if (!step.executable) step.executable = step.backend->prepare(step.kernel, Runs::often);
  Runner runner(*step.backend, step.workspace);
  step.executable(step.kernel, runner);
  if (step.last_use_of != nullptr) step.last_use_of->clear();
  step.needed_bytes = runner.peak_bytes();
  return step.needed_bytes <= step.workspace.size();
}

}  // namespace spool::graph
