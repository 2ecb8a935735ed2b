#pragma once

#include "src/runtime/runner.h"

namespace spool {

/// Carries out the collectives of a job.
class Communicator {
 public:
  virtual ~Communicator() = default;
  virtual void run(const ir::Collective& collective) = 0;
};

// The kernels that every back end runs alike.
void run(const ir::Transfer& transfer, Runner& runner);
void run(const ir::DynamicSlice& slice, Runner& runner);
inline void run(const ir::Collective& collective, Runner& /*runner*/) { collective.communicator->run(collective); }

}  // namespace spool
