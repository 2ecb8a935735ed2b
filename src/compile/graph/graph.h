#pragma once

#include <optional>
#include <string>
#include <vector>

#include "src/compile/trace/trace.h"
#include "src/ir/kernel.h"

// A trace as a list of kernels on virtual addresses, which is the form that the passes work on.

namespace spool::graph {

struct BufferInfo {
  enum class Role : std::uint8_t {
    outside,    ///< It was there before the plan, and is there afterwards.
    held,       ///< A result that someone still holds.
    temporary,  ///< It lives in the arena.
    constant,   ///< Computed from weights alone, and kept from run to run.
  };

  Role role = Role::temporary;
  Device device = {};
  bool is_weight = false;

  bool is_lasting() const { return role == Role::outside || role == Role::held; }
};

/// Where the packed copy of a kernel's weight is kept.
struct Packing {
  enum class Owner : std::uint8_t {
    nobody,
    buffer,  ///< The weight's storage, or the plan's constants.
    group,   ///< Several kernels of one run. The last of them drops it.
  };

  Owner owner = Owner::nobody;
  bool is_last = false;
  int group = 0;
};

/// A kernel, with what the graph knows about it.
struct Instruction {
  ir::Kernel kernel;
  std::string name = {};  ///< The ops that it does the work of.
  Origin origin = {};
  Device device = {};
  bool checks_data = false;    ///< It may find an error in its data, so it runs even if nobody reads its results.
  bool is_recomputed = false;  ///< It repeats an earlier one in order to spare memory.
  int step = 0;                ///< Of the trace. It is exact only for an instruction that no pass has changed.
  Packing packing = {};

  /// Another kernel that does a part of this one's work, on data that is known to be good.
  Instruction with(ir::Kernel other) const {
    return {std::move(other), name, origin, device, false, is_recomputed, step};
  }

  const Traits& traits() const { return backend_of(device).traits; }

  /// Whether an error ends the run here, where a GPU only notes bad data. What comes before must then have happened,
  /// and what comes after must not, so no write to a lasting buffer moves across it.
  bool may_throw() const { return checks_data && (traits().is_host || kernel.is<ir::Collective>()); }

  /// Whether it is launched as part of a captured graph. NCCL would need all ranks to capture a collective or none, and
  /// their plans may differ.
  bool is_captured() const {
    return traits().captures_graphs && !may_throw() && !kernel.is<ir::Transfer>() && !kernel.is<ir::DynamicSlice>() &&
           !kernel.is<ir::Collective>();
  }

  /// Calls `visit(view, written)` for each operand in memory, and both ways for one that is updated.
  template <class Visit>
  void for_each_view(Visit visit) const {
    kernel.for_each_operand([&](const View& view, ir::Access access) {
      if (view.present() && access != ir::Access::write) visit(view, false);
      if (view.present() && access != ir::Access::read) visit(view, true);
    });
  }

  /// Whether `holds(view, written)` is true for all of those.
  template <class Predicate>
  bool all_views(Predicate holds) const {
    bool all = true;
    for_each_view([&](const View& view, bool written) { all = all && holds(view, written); });
    return all;
  }
};

using Instructions = std::vector<Instruction>;

struct Graph {
  std::vector<BufferInfo> buffers;  ///< The trace's come first.
  Instructions instructions;
  Instructions prologue;  ///< Computes the constant buffers, whenever what they come from has changed.

  /// Single f64 elements that the prologue computes. Unless they are all finite, its constants change the results.
  std::vector<View> must_be_finite;

  /// A new dense buffer.
  View add_buffer(BufferInfo::Role role, Device device, DType dtype, const Shape& shape, const Axes& order);
  View add_temporary(Device device, DType dtype = DType::u8, const Shape& shape = {}) {
    return add_buffer(BufferInfo::Role::temporary, device, dtype, shape, all_axes(shape.size()));
  }

  const BufferInfo& info(const View& view) const { return buffers[buffer_of(view)]; }
  bool is_temporary(const View& view) const { return info(view).role == BufferInfo::Role::temporary; }
  bool is_outside(const View& view) const { return info(view).role == BufferInfo::Role::outside; }
  bool has_lasting_effect(const Instruction& instruction) const;
};

/// Collects the kernels that each op's rule emits.
Graph lower(const Trace& trace);

}  // namespace spool::graph
