#include <algorithm>
#include <iterator>
#include <map>
#include <unordered_map>
#include <utility>

#include "src/compile/passes/passes.h"
#include "src/runtime/lru_cache.h"

// Passes for weights that serve many products: in a loop, or from run to run.

namespace spool::graph {
namespace {

using Positions = std::vector<int>;

constexpr std::size_t kFewestMatmuls = 3;
constexpr int64_t kMostRows = 128;  // With more, a product is efficient by itself.
constexpr std::size_t kMostStackedBytes = std::size_t{16} << 20;

/// The small products that have the same number of rows, and the same values as their weight and bias.
std::vector<Positions> products_by_weight(const Graph& graph) {
  std::vector<int> versions(graph.buffers.size());
  std::map<std::string, Positions> groups;
  for (int position = 0; const Instruction& each : graph.instructions) {
    if (each.kind == Instruction::Kind::matmul && each.outputs[0].shape.size() == 2 &&
        each.outputs[0].shape[0] <= kMostRows) {
      CacheKey key(each.outputs[0].shape[0]);
      for (const View& view : std::span(each.inputs).subspan(1)) {
        key.add(view);
        key.add(view.data);
        key.add(view.present() ? versions[buffer_of(view)] : 0);
      }
      groups[key.bytes()].push_back(position);
    }
    each.for_each_view([&](const View& view, bool written) { versions[buffer_of(view)] += written ? 1 : 0; });
    ++position;
  }
  std::vector<Positions> found;
  for (auto& [key, group] : groups) {
    if (group.size() >= kFewestMatmuls) found.push_back(std::move(group));
  }
  return found;
}

bool can_pack(const Instruction& each) {
  if (backend_of(each.device).prefers_replay()) return false;
  if (each.kind == Instruction::Kind::convolve) return each.pass != ConvolutionPass::weight;
  return each.kind == Instruction::Kind::matmul && each.outputs[0].shape.size() == 2 &&
         each.inputs[0].is_dense({0, 1}) && (!each.inputs[2].present() || each.inputs[2].is_dense({0}));
}

using Kernel = std::function<void(std::span<const View>)>;

Kernel prepare(const Instruction& like, Backend& backend, std::span<const View> first) {
  if (like.kind == Instruction::Kind::convolve) {
    return [&like, prepared = backend.prepare_convolution(like.as_convolution(first))](std::span<const View> views) {
      prepared(like.as_convolution(views));
    };
  }
  return [prepared = backend.prepare_product(first[0].shape[0], first[1], first[2].present())](
             std::span<const View> views) { prepared(views[0], views[2], views[3]); };
}

/// A weight that is packed at its first use, for the number of threads that there then are.
struct Packed {
  Instruction like;
  Kernel kernel = nullptr;
  int threads = 0;

  void run(Backend& backend, std::span<const View> views) {
    if (!kernel || threads != get_num_threads()) kernel = prepare(like, backend, views);
    threads = get_num_threads();
    kernel(views);
  }
};

class Stacker {
 public:
  Stacker(Graph& graph, const Positions& group) : graph_(graph), list_(graph.instructions), group_(group) {}

  /// Returns whether the products became one.
  bool run() {
    const std::vector<Usage> usage = graph_.usage();
    const bool can_relocate = std::ranges::all_of(group_, [&](int position) {
      const View& out = list_[position].outputs[0];
      const Usage& own = usage[buffer_of(out)];
      return graph_.is_temporary(out) && own.first_write == position && own.begin == 0 &&
             own.end == static_cast<int64_t>(out.dense_bytes()) &&
             out.dense_bytes() * group_.size() <= kMostStackedBytes;
    });
    if (!can_relocate) return false;
    const bool early = !conflicts_between(/*move_up=*/true);
    if (!early && conflicts_between(false)) return false;
    stack(early);
    return true;
  }

 private:
  /// Moving up to the first is barred if a left-hand side is written on the way; moving down to the last, if a result
  /// is used on the way.
  bool conflicts_between(bool move_up) const {
    std::vector<bool> watched(graph_.buffers.size());
    bool conflict = false;
    for (int step = 0; step <= group_.back() - group_.front(); ++step) {
      const int position = move_up ? group_.back() - step : group_.front() + step;
      list_[position].for_each_view(
          [&](const View& view, bool written) { conflict |= watched[buffer_of(view)] && (written || !move_up); });
      if (std::ranges::binary_search(group_, position)) {
        watched[buffer_of(move_up ? list_[position].inputs[0] : list_[position].outputs[0])] = true;
      }
    }
    return conflict;
  }

  // The left-hand sides are copied together, and each result's readers are pointed at its rows of the large one.
  void stack(bool early) {
    Instruction whole = list_[group_[0]];
    const int64_t rows = whole.outputs[0].shape[0];
    for (View* view : {whole.inputs.data(), whole.outputs.data()}) {
      *view = graph_.add_buffer(BufferInfo::Role::temporary, whole.device, view->dtype,
                                {rows * std::ssize(group_), view->shape[1]});
    }
    std::unordered_map<int, std::byte*> relocated;
    std::vector<Instruction> gathered;
    for (int64_t row = 0; const int position : group_) {
      const Instruction product = std::exchange(list_[position], {});
      relocated[buffer_of(product.outputs[0])] = whole.outputs[0].narrow(0, row, rows).data;
      (early ? gathered.emplace_back() : list_[position]) =
          Instruction::map(product, Program::identity(), {product.inputs[0]}, whole.inputs[0].narrow(0, row, rows));
      row += rows;
    }
    gathered.push_back(std::move(whole));
    list_.insert(list_.begin() + (early ? group_.front() : group_.back() + 1), std::move_iterator(gathered.begin()),
                 std::move_iterator(gathered.end()));
    graph_.drop_removed();
    for (Instruction& each : list_) {
      for (std::vector<View>* views : {&each.inputs, &each.outputs}) {
        for (View& view : *views) {
          const auto found = view.present() ? relocated.find(buffer_of(view)) : relocated.end();
          if (found != relocated.end()) view.data = found->second + offset_of(view);
        }
      }
    }
  }

  Graph& graph_;
  std::vector<Instruction>& list_;
  const Positions& group_;
};

}  // namespace

void stack_independent_matmuls(Graph& graph) {
  // Each round goes through the whole graph, so their number is limited.
  constexpr int kMostRounds = 64;
  std::size_t refused = 0;
  for (int round = 0; round < kMostRounds; ++round) {
    const std::vector<Positions> groups = products_by_weight(graph);
    if (refused >= groups.size()) return;
    if (!Stacker(graph, groups[refused]).run()) ++refused;
  }
}

void keep_packed_weights(Graph& graph) {
  const std::vector<Usage> usage = graph.usage();
  std::map<std::string, std::shared_ptr<Packed>> kept;
  for (Instruction& each : graph.instructions) {
    if (!can_pack(each) || !graph.is_constant(each.inputs[1], usage)) continue;
    const View& weight = each.inputs[1];
    const bool has_bias = each.inputs.size() > 2 && each.inputs[2].present();
    std::shared_ptr<Packed>& packed =
        kept[CacheKey(each.pass, each.window, each.inputs[0], weight, weight.data, has_bias).bytes()];
    if (!packed) {
      packed = std::make_shared<Packed>(Packed{each});
      graph.packed_bytes += weight.dense_bytes();
      graph.prologue.push_back({.name = "drop the packed copy",
                                .device = each.device,
                                .inputs = {weight},
                                .other = [packed](Backend&, std::span<const View>) { packed->kernel = nullptr; }});
    }
    each.kind = Instruction::Kind::other;
    each.other = std::bind_front(&Packed::run, packed);
  }
}

void share_packed_weights(Graph& graph) {
  for (const Positions& group : products_by_weight(graph)) {
    const bool can_share =
        std::ranges::all_of(group, [&](int position) { return can_pack(graph.instructions[position]); });
    if (!can_share) continue;
    const auto shared = std::make_shared<Packed>(Packed{graph.instructions[group[0]]});
    for (const int position : group) {
      Instruction& each = graph.instructions[position];
      each.kind = Instruction::Kind::other;
      each.other = [shared, frees = position == group.back(), packs = position == group.front()](
                       Backend& backend, std::span<const View> views) {
        if (packs) shared->kernel = nullptr;  // The last run may have thrown.
        shared->run(backend, views);
        if (frees) shared->kernel = nullptr;
      };
    }
  }
}

}  // namespace spool::graph
