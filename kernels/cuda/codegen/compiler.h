#pragma once

#include <span>
#include <string>

namespace spool::cuda {

struct EmbeddedHeader {
  const char* name;
  const char* text;
};

/// The headers that kernels include. They are part of the library, so that it needs none on the user's machine.
std::span<const EmbeddedHeader> embedded_headers();

/// The version of NVRTC and a digest of the headers: all that machine code depends on, besides a kernel's own source.
const std::string& compiler_identity();

/// Throws unless NVRTC can compile for an architecture.
void require_compiler_for(int architecture);

/// Compiles a kernel with NVRTC to machine code for an architecture such as 90. It needs no GPU.
std::string compile_kernel(const std::string& source, int architecture);

/// The same, through the cache on disk.
std::string cached_kernel(const std::string& source, int architecture);

}  // namespace spool::cuda
