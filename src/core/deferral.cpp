#include "src/core/deferral.h"

#include <utility>

namespace spool {
namespace {

thread_local Deferral* active_deferral = nullptr;

}  // namespace

Deferral* Deferral::active() { return active_deferral; }

Deferral::Scope::Scope(Deferral* deferral) : previous_(std::exchange(active_deferral, deferral)) {}

Deferral::Scope::~Scope() { active_deferral = previous_; }

}  // namespace spool
