#include "src/compile/plan/bindings.h"

#include <optional>

#include "src/dispatch/profile_mode.h"

namespace spool::graph {

void run_all(std::span<const Instruction> instructions, const Bindings& bindings, int& done) {
  const bool profiles = ProfiledKernel::is_wanted();
  for (const Instruction& instruction : instructions) {
    const std::span<const View> operands = bindings.resolve(instruction);
    const auto profiled = profiles ? std::optional<ProfiledKernel>(instruction.device) : std::nullopt;
    instruction.run(operands);
    if (profiled) profiled->finish(instruction.name, operands.subspan(instruction.inputs.size()));
    ++done;
  }
}

}  // namespace spool::graph
