#include "src/compile/graph/graph.h"

namespace spool::graph {

View Graph::add_buffer(BufferInfo::Role role, Device device, DType dtype, const Shape& shape, const Axes& order) {
  buffers.push_back({role, device});
  return {virtual_address(static_cast<int>(buffers.size()) - 1), dtype, shape, dense_strides(shape, order)};
}

bool Graph::has_lasting_effect(const Instruction& instruction) const {
  return !instruction.all_views([&](const View& view, bool written) { return !written || !info(view).is_lasting(); });
}

}  // namespace spool::graph
