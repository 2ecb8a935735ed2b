#pragma once

#include <spool/spool.h>

namespace support {

/// Under mpirun, each rank reads some of the streams of a recurrent model. A checkpoint has the state of them all, so
/// that any number of ranks can resume from it.
template <class State>
struct OwnStreams {
  std::int64_t all;
  spool::Device device;
  std::int64_t first = all * spool::distributed::rank() / spool::distributed::size();
  std::int64_t end = all * (spool::distributed::rank() + 1) / spool::distributed::size();
  State state = {};

  spool::Tensor of(const spool::Tensor& everyones) const { return everyones.slice(1, first, end); }
  double share() const { return static_cast<double>(end - first) / static_cast<double>(all); }

  spool::StateDict state_dict() const {
    spool::StateDict whole;
    for (const spool::Tensor& part : parts(state)) {
      if (part.defined())
        whole.push_back(
            {std::to_string(whole.size()), spool::distributed::all_reduce(pad(part, {0, 0, first, all - end}))});
    }
    return whole;
  }

  void load_state_dict(const spool::StateDict& whole) {
    const auto own = [&](std::size_t index) {
      return index < whole.size() ? of(whole[index].tensor).to(device) : spool::Tensor();
    };
    if constexpr (std::same_as<State, spool::Tensor>) {
      state = own(0);
    } else {
      state = {own(0), own(1)};
    }
  }

  static std::vector<spool::Tensor> parts(const spool::Tensor& h) { return {h}; }
  static std::vector<spool::Tensor> parts(const spool::nn::LSTMState& both) { return {both.h, both.c}; }
};

}  // namespace support
