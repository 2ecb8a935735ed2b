#pragma once

#include <CLI/CLI.hpp>
#include <string>

#include "spool/dtype.h"

namespace support {

/// How a training step runs.
struct RunMode {
  std::string precision = "f32";
  bool eager = false;

  /// For `Autocast`.
  spool::DType dtype() const { return precision == "bf16" ? spool::DType::bf16 : spool::DType::f32; }

  void add_flags(CLI::App& app) {
    app.add_option("--dtype", precision, "Of the products; the weights stay f32")
        ->check(CLI::IsMember({"f32", "bf16"}));
    app.add_flag("--eager", eager, "Run op by op, without compile");
  }
};

}  // namespace support
