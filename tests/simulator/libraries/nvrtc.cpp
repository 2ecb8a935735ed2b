#include <nvrtc.h>

#include <cstring>
#include <map>
#include <regex>
#include <sstream>

#include "tests/simulator/kernels/host_kernel.h"
#include "tests/simulator/machine/machine.h"
#include "tests/simulator/runtime/image.h"

// The real NVRTC compiles every kernel. Only its machine code is replaced, by an Image.

#define SPOOL_NVRTC(name) SPOOL_REAL(NVRTC_LIBRARY, name)

namespace spool::simulator {
namespace {

std::map<nvrtcProgram, Image>& images() {
  static auto& all = *new std::map<nvrtcProgram, Image>();
  return all;
}

void check(nvrtcResult status) { require(status == NVRTC_SUCCESS, status); }

void read_declarations(nvrtcProgram program, Image& image) {
  static const auto& declaration = *new std::regex(R"(\s*(?:\.visible )?\.(target|maxntid|param|shared|global) )"
                                                   R"((?:\.align \d+ )?(?:\.\w+ )?(?:sm_)?([\w$]+)(?:\[(\d+)\])?)");
  std::size_t size = 0;
  check(SPOOL_NVRTC(nvrtcGetPTXSize)(program, &size));
  std::string text(size, '\0');
  check(SPOOL_NVRTC(nvrtcGetPTX)(program, text.data()));
  image.most_threads = 1024;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    std::smatch match;
    if (!std::regex_search(line, match, declaration, std::regex_constants::match_continuous)) continue;
    if (match[1] == "target") image.architecture = std::stoi(match[2]);
    if (match[1] == "maxntid") image.most_threads = std::stoi(match[2]);
    if (match[1] == "global") image.variables.push_back(match[2]);
    if (match[1] == "shared") image.static_shared_bytes += match[3].matched ? std::stoi(match[3]) : sizeof(double);
    if (match[2] == "kernel_param_0") image.argument_bytes = match[3].matched ? std::stoi(match[3]) : sizeof(void*);
  }
}

std::string log_of(nvrtcProgram program) {
  std::size_t size = 0;
  check(SPOOL_NVRTC(nvrtcGetProgramLogSize)(program, &size));
  std::string log(size, '\0');
  check(SPOOL_NVRTC(nvrtcGetProgramLog)(program, log.data()));
  return log;
}

}  // namespace

SPOOL_ENTRY nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* name, int count,
                                           const char* const* texts, const char* const* names) {
  return enter(__func__, NVRTC_ERROR_INTERNAL_ERROR, [&] {
    check(SPOOL_NVRTC(nvrtcCreateProgram)(program, source, name, count, texts, names));
    std::vector<cuda::EmbeddedHeader> headers;
    for (int index = 0; index < count; ++index) headers.push_back({names[index], texts[index]});
    Image& image = images()[*program];
    image.source = source;
    image.program = with_headers(source, headers);
  });
}

SPOOL_ENTRY nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  return enter(__func__, NVRTC_ERROR_INTERNAL_ERROR, [&] {
    std::vector<const char*> all(options, options + count);
    all.push_back("--ptxas-options=--warn-on-spills");
    check(SPOOL_NVRTC(nvrtcCompileProgram)(program, static_cast<int>(all.size()), all.data()));
    images().at(program).spills = log_of(program).find("spilled") != std::string::npos;
  });
}

SPOOL_ENTRY nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  return enter(__func__, NVRTC_ERROR_INTERNAL_ERROR, [&] {
    images().erase(*program);
    check(SPOOL_NVRTC(nvrtcDestroyProgram)(program));
  });
}

SPOOL_ENTRY nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, std::size_t* size) {
  return enter(__func__, NVRTC_ERROR_INTERNAL_ERROR, [&] {
    check(SPOOL_NVRTC(nvrtcGetCUBINSize)(program, size));
    Image& image = images().at(program);
    if (image.architecture == 0) read_declarations(program, image);
    *size = nlohmann::json(image).dump().size() + 1;
  });
}

SPOOL_ENTRY nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* code) {
  return enter(__func__, NVRTC_ERROR_INTERNAL_ERROR, [&] {
    const std::string text = nlohmann::json(images().at(program)).dump();
    std::memcpy(code, text.c_str(), text.size() + 1);
  });
}

}  // namespace spool::simulator
