#include <algorithm>

#include "src/compile/graph/def_use.h"
#include "src/compile/passes/passes.h"

// y = f(x); ...; g(y); ...; h(x)   becomes   y = f(x); ...; g(f(x)); ...; h(x)
//
// An activation's gradient reads its input, the result of a norm, and the norm's gradient comes next and reads the
// norm's input. Normalizing again there costs less than writing that result to memory and reading it back.

namespace spool::graph {
namespace {

constexpr int64_t kFewestBytes = 256 << 10;
constexpr int kMostCost = 4;

/// A reader this many instructions after the writer finds nothing of it in cache.
constexpr int kFar = 12;

bool is_large(const View& view) { return view.present() && span_bytes(view) >= kFewestBytes; }

class Recomputation : public Rewriter {
 public:
  using Rewriter::Rewriter;

  void rewrite(int position) {
    ir::Kernel reader = at(position).kernel;
    bool has_changed = false;
    for (View& input : std::span(reader.program()->operands).first(reader.program()->inputs().size())) {
      if (!is_large(input) || !graph().is_temporary(input) || !is_single_result(input)) continue;
      const int source = (*this)[input].first_write();
      const auto* writer = match<ir::Pointwise>(source);
      if (writer == nullptr || !is_only_late_reader(input, source, position) || !is_free(*writer, source, position))
        continue;
      ir::Pointwise again = *writer;
      View& result = again.operands.back();
      const int buffer = buffer_of(graph().add_temporary(at(position).device));
      for (View* view : {&result, &input}) view->data = virtual_address(buffer, offset_of(*view));
      remove(position).push_back(at(source).with(std::move(again)));
      has_changed = true;
    }
    if (has_changed) emit(position, std::move(reader));
  }

 private:
  bool is_only_late_reader(const View& view, int source, int position) const {
    const std::span<const int> reads = (*this)[view].reads;
    return position - source >= kFar &&
           std::ranges::all_of(reads, [&](int each) { return each == position || each - source < kFar; });
  }

  /// Whether it is cheap, and has one large input, which is about to be read anyway.
  bool is_free(const ir::Pointwise& writer, int source, int position) const {
    const auto is_at_hand = [&](const View& input) {
      return !is_written(input, source, position) && (!is_large(input) || is_used(input, position, position + 4));
    };
    return writer.outputs().size() == 1 && writer.program->cost() <= kMostCost && !at(source).checks_data &&
           at(source).device == at(position).device && std::ranges::count_if(writer.inputs(), is_large) == 1 &&
           std::ranges::all_of(writer.inputs(), is_at_hand);
  }
};

}  // namespace

void recompute_cheap_results(Graph& graph) {
  Recomputation rules(graph);
  for (int position = 0; position < rules.size(); ++position) {
    if (rules.at(position).kernel.program() != nullptr && !rules.at(position).checks_data) rules.rewrite(position);
  }
  rules.commit();
}

}  // namespace spool::graph
