#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace spool::simulator {

/// What the simulator hands out in place of a kernel's machine code, as JSON. All but the source is read from what the
/// real NVRTC made of it.
struct Image {
  int architecture = 0;
  std::size_t argument_bytes = 0;
  std::size_t static_shared_bytes = 0;
  unsigned most_threads = 0;
  bool spills = false;
  std::vector<std::string> variables;
  std::string source;   ///< As NVRTC was given it.
  std::string program;  ///< With its headers written out.
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Image, architecture, argument_bytes, static_shared_bytes, most_threads, spills,
                                   variables, source, program)

}  // namespace spool::simulator
