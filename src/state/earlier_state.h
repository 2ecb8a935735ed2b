#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "spool/state.h"

// An imported model has other parameters, under other names, than it had in the Spool that wrote checkpoints of
// version 1. What was stored then is matched up here.

namespace spool {

/// How the tensors of one model were stored.
struct EarlierLayout {
  struct Entry {
    const TensorImpl* tensor = nullptr;
    std::string name;          ///< Within that model.
    std::string earlier_name;  ///< Empty if it was not stored.
    bool is_parameter = false;
    std::optional<std::size_t> earlier_position = std::nullopt;  ///< Among the parameters, if it was one.
  };

  std::vector<Entry> entries;  ///< In the order of the model's parameters, with the buffers anywhere.
};

/// It holds for as long as it lives, which must be no longer than its tensors do.
void declare_earlier_layout(const std::shared_ptr<const EarlierLayout>& layout);

/// `given`, with the present names for each model that it has in the earlier layout. What was not stored keeps the
/// values that it has in `expected`.
StateDict with_present_names(const StateDict& expected, StateDict given);

/// For each of an optimizer's parameters, its position among the `count` that the same program gave it then, if it was
/// among them. Empty if they cannot have been that many.
std::vector<std::optional<std::size_t>> earlier_positions(const std::vector<Tensor>& params, std::size_t count);

}  // namespace spool
