#include "src/distributed/collective_op.h"

#include <array>
#include <map>

#include "src/dispatch/lazy_mode.h"
#include "src/distributed/membership.h"
#include "src/runtime/transfers.h"

namespace spool::distributed {
namespace {

using Action = ir::Collective::Action;

/// How many collectives have passed the doorway and not yet run. A job is used by one thread at a time.
int64_t held_back = 0;

std::string describe(const ir::Collective::Settings& settings) {
  if (settings.action == Action::all_gather) return "all_gather";
  if (settings.action == Action::broadcast) return fmt::format("broadcast from {}", settings.root);
  constexpr std::array kReducers{"sum", "max", "min"};
  return fmt::format("all_reduce ({})", settings.is_mean ? "mean" : kReducers.at(static_cast<int>(settings.reducer)));
}

class DeviceCommunicator final : public Communicator {
 public:
  explicit DeviceCommunicator(Device device)
      : library_(collectives_for(device)), kind_(device.kind() == Device::Kind::cpu ? "CPU" : "GPU") {}

  void run(const ir::Collective& collective) override {
    --held_back;
    const auto& [action, reducer, is_mean, dtype, root] = collective.settings;
    const View& values = collective.operands[0];
    if (action == Action::start_sum) return library_.start_sum(values);
    if (action == Action::advance_sums) return library_.advance_sums();
    if (action == Action::finish_sums) return library_.finish_sums();

    agree_on(fmt::format("{} of {} {} on a {}", describe(collective.settings), dtype, values.shape, kind_));
    if (action == Action::all_reduce) return library_.all_reduce(values, reducer);
    if (action == Action::broadcast) return library_.broadcast(values, root);
    library_.all_gather(values, collective.operands[1]);
  }

 private:
  Collectives& library_;
  const char* kind_;
};

Communicator& communicator_for(Device device) {
  static auto& all = *new std::map<std::string, DeviceCommunicator>();
  if (!all.contains(to_string(device))) settle_collectives();  // The ranks meet in order to make one.
  return all.try_emplace(to_string(device), device).first->second;
}

struct Addressed {
  Communicator* communicator;
  ir::Collective::Settings settings;
};

constexpr Op kCollective{
    .name = "collective",
    .shape = [](const Call& call) { return Tensors(call.inputs.begin(), call.inputs.end()); },
    .kernel =
        [](const Launch& launch) {
          const auto& [communicator, settings] = launch.attributes.as<Addressed>();
          launch.emit(ir::Collective{communicator, settings, {launch.outputs.begin(), launch.outputs.end()}});
        },
};

}  // namespace

void run_collective(const ir::Collective::Settings& settings, std::span<const Tensor> tensors) {
  Communicator& communicator = communicator_for(tensors[0].device());
  if (has_elements(tensors)) {
    const Unobserved unobserved;
    ++held_back;
    run_op(kCollective, tensors, Addressed{&communicator, settings});
  } else if (settings.action < Action::start_sum && !skips_kernels()) {
    // An op without elements runs no kernel, but the other ranks may have come with some.
    settle_collectives();
    const View none = View::dense(nullptr, tensors[0].dtype(), tensors[0].shape());
    ++held_back;
    communicator.run({&communicator, settings, {none, none}});
  }
}

void settle_collectives() {
  if (held_back > 0) LazyMode::flush_active();
  held_back = 0;  // Any others belonged to a call that failed, or that ran no kernels.
}

}  // namespace spool::distributed
