#include <algorithm>
#include <set>
#include <utility>

#include "src/compile/graph/def_use.h"
#include "src/compile/passes/passes.h"

// A buffer gets a mirror on each further device that uses it. A copy is made only when an instruction needs a mirror
// that is out of date, and for lasting buffers whose own memory is, at the end and before what may throw.

namespace spool::graph {
namespace {

class Placer {
 public:
  Placer(Graph& graph, const Placement& placement) : graph_(graph), placement_(placement), uses_(graph) {
    for (int buffer = 0; const BufferInfo& info : graph.buffers) {
      mirrors_.push_back({{info.device, buffer++, info.role == BufferInfo::Role::outside}});
    }
  }

  void run() {
    for (Instruction& instruction : std::exchange(graph_.instructions, {})) {
      const auto* transfer = instruction.kernel.as<ir::Transfer>();
      if (transfer == nullptr && !instruction.kernel.is<ir::Collective>()) instruction.device = device_for(instruction);
      if (instruction.may_throw()) bring_home();
      const Device source = transfer != nullptr ? graph_.info(transfer->source).device : instruction.device;
      // All reads come first, since an output may be an input too.
      instruction.kernel.for_each_operand([&](View& view, ir::Access access) {
        if (view.present() && access == ir::Access::read) redirect(view, source, access);
      });
      instruction.kernel.for_each_operand([&](View& view, ir::Access access) {
        if (view.present() && access != ir::Access::read) redirect(view, instruction.device, access);
      });
      graph_.instructions.push_back(std::move(instruction));
    }
    bring_home();
  }

 private:
  struct Mirror {
    Device device;
    int buffer;
    bool is_current;
  };

  /// Brings the lasting buffers' own memory up to date.
  void bring_home() {
    for (const int buffer : std::exchange(written_elsewhere_, {})) refresh(buffer, mirrors_[buffer][0]);
  }

  Device device_for(const Instruction& instruction) const {
    if (instruction.origin.device) return *instruction.origin.device;
    const auto named = placement_.ops.find(std::string(instruction.origin.name));
    return named != placement_.ops.end() ? named->second : placement_.fallback.value_or(instruction.device);
  }

  void redirect(View& view, Device device, ir::Access access) {
    const int buffer = buffer_of(view);
    std::vector<Mirror>& all = mirrors_[buffer];
    auto mirror = std::ranges::find(all, device, &Mirror::device);
    if (mirror == all.end()) {
      mirror = all.insert(mirror, {device, buffer_of(graph_.add_temporary(device)), false});
    }
    const bool overwrites_all = access == ir::Access::write &&
                                static_cast<int64_t>(view.dense_bytes()) == uses_[buffer].end - uses_[buffer].begin;
    if (!overwrites_all) refresh(buffer, *mirror);
    if (access != ir::Access::read) {
      for (Mirror& each : all) each.is_current = &each == &*mirror;
      if (mirror != all.begin() && graph_.buffers[buffer].is_lasting()) written_elsewhere_.insert(buffer);
    }
    view.data = virtual_address(mirror->buffer, offset_of(view));
  }

  void refresh(int buffer, Mirror& stale) {
    const auto source = std::ranges::find_if(mirrors_[buffer], &Mirror::is_current);
    if (stale.is_current || source == mirrors_[buffer].end()) return;
    const Uses& usage = uses_[buffer];
    const auto bytes = [&](const Mirror& mirror) {
      return View::dense(virtual_address(mirror.buffer, usage.begin), DType::u8, {usage.end - usage.begin});
    };
    graph_.instructions.push_back(
        {ir::Transfer{&backend_of(source->device), bytes(*source), bytes(stale)}, "transfer", {}, stale.device});
    stale.is_current = true;
  }

  Graph& graph_;
  const Placement& placement_;
  DefUse uses_;
  std::vector<std::vector<Mirror>> mirrors_;  ///< By original buffer, which is its own first mirror.
  std::set<int> written_elsewhere_;
};

}  // namespace

void place(Graph& graph, const Placement& placement) { Placer(graph, placement).run(); }

}  // namespace spool::graph
