#pragma once

#include <string>
#include <vector>

#include "spool/tensor.h"
#include "src/runtime/collectives.h"

// This process's place in its job, and how it keeps in step with the others.

namespace spool::distributed {

/// Null without mpirun.
Job* job();

/// There must be a job.
Collectives& collectives_for(Device device);

/// Every rank's text, cut to a few hundred bytes. There must be a job.
std::vector<std::string> exchange(const std::string& text);

/// Waits for all ranks, and throws on each unless they all say that they are about to do the same.
void agree_on(const std::string& action);

/// After an error that left the other ranks waiting within an action: all further ones throw, and exiting ends the job.
void fall_out_of_step();

}  // namespace spool::distributed
