#pragma once

#include <utility>
#include <vector>

#include "spool/nn/module.h"

namespace spool::nn {

/// Puts a module in eval mode while it lives.
class EvalMode {
 public:
  explicit EvalMode(Module* module) {
    if (module == nullptr) return;
    for (Module* each : module->modules()) modes_.emplace_back(each, each->is_training());
    module->eval();
  }
  // Parents come first, so each child has the last word.
  ~EvalMode() {
    for (const auto& [module, training] : modes_) module->train(training);
  }
  EvalMode(const EvalMode&) = delete;
  EvalMode& operator=(const EvalMode&) = delete;

 private:
  std::vector<std::pair<Module*, bool>> modes_;
};

}  // namespace spool::nn
