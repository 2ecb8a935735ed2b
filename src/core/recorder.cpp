#include "src/core/recorder.h"

#include <utility>

namespace spool {
namespace {

thread_local Recorder* active_recorder = nullptr;

}  // namespace

Recorder* Recorder::active() { return active_recorder; }

Recorder::Scope::Scope(Recorder* recorder) : previous_(std::exchange(active_recorder, recorder)) {}

Recorder::Scope::~Scope() { active_recorder = previous_; }

}  // namespace spool
