#include "src/runtime/chain_sink.h"

#include <algorithm>

#include "src/ir/chain_builder.h"

namespace spool {

void ChainSink::emit(ir::Kernel&& kernel) {
  if (kernel.program() != nullptr) return held_.push_back(std::move(kernel));
  flush();
  runner_.emit(std::move(kernel));
}

void ChainSink::flush() {
  for (std::span rest = held_; !rest.empty();) rest = rest.subspan(run_first(rest));
  held_.clear();
}

std::size_t ChainSink::run_first(std::span<ir::Kernel> kernels) {
  const auto reduction = std::ranges::find_if(kernels, &ir::Kernel::is<ir::Reduction>);
  if (kernels.size() > 1 && reduction != kernels.end()) {
    ir::ChainBuilder builder(*reduction->as<ir::Reduction>());
    auto end = kernels.begin();
    while (end != kernels.end() && builder.add(*end)) ++end;
    if (end > reduction && end > kernels.begin() + 1) {
      runner_.emit(builder.finish());
      return end - kernels.begin();
    }
  }
  runner_.emit(std::move(kernels[0]));
  return 1;
}

}  // namespace spool
