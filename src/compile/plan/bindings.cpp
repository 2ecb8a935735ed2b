#include "src/compile/plan/bindings.h"

#include <optional>

#include "src/dispatch/profile_mode.h"

namespace spool::graph {

void run_all(std::span<const Instruction> instructions, const Bindings& bindings, int& done) {
  ProfileMode* profile = ProfileMode::active();
  for (const Instruction& instruction : instructions) {
    const std::span<const View> operands = bindings.resolve(instruction);
    std::size_t bytes = 0;
    for (const View& output : instruction.outputs) bytes += output.present() ? output.dense_bytes() : 0;
    const auto run = [&] { instruction.run(operands); };
    profile != nullptr ? profile->time(instruction.name, instruction.device, bytes, run) : run();
    ++done;
  }
}

}  // namespace spool::graph
