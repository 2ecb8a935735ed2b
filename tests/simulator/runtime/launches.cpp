#include <cstring>
#include <map>

#include "tests/simulator/kernels/host_kernel.h"
#include "tests/simulator/machine/memory.h"
#include "tests/simulator/machine/stream.h"
#include "tests/simulator/runtime/image.h"
#include "tests/simulator/runtime/traffic.h"

// Loading and launching kernels. A library has one kernel, which takes one argument.

namespace spool::simulator {
namespace {

constexpr std::size_t kDefaultSharedBytes = 48 << 10;
constexpr unsigned kPortableClusterBlocks = 8;

struct Module {
  explicit Module(Image loaded) : image(std::move(loaded)), traffic(image.source) {}

  Image image;
  Traffic traffic;
  KernelEntry entry = nullptr;              ///< From its first run on.
  std::map<int, std::size_t> shared_limit;  ///< By device, if it was raised.
  std::map<int, void*> fault_record;        ///< By device: the address of that variable.
  bool is_unloaded = false;
};

using ModulePointer = std::shared_ptr<Module>;

/// The handles of a library and of its kernel both point to one of these.
const ModulePointer& module_of(const void* handle) { return *static_cast<const ModulePointer*>(handle); }

Grid checked_grid(const cudaLaunchConfig_t& launch, const Module& module) {
  if (launch.gridDim.z != 1 || launch.blockDim.y != 1 || launch.blockDim.z != 1)
    stop("only grids of two axes and blocks of one are simulated");
  Grid grid{{launch.gridDim.x, launch.gridDim.y}, launch.blockDim.x, 1, launch.dynamicSmemBytes};
  require(grid.size.x >= 1 && grid.size.x <= INT32_MAX && grid.size.y >= 1 && grid.size.y <= 65535 &&
              grid.block_threads >= 1 && grid.block_threads <= module.image.most_threads,
          cudaErrorInvalidConfiguration);
  const auto raised = module.shared_limit.find(current_device());
  require(grid.shared_bytes <= (raised != module.shared_limit.end()
                                    ? raised->second
                                    : kDefaultSharedBytes - module.image.static_shared_bytes),
          cudaErrorInvalidValue);
  for (const cudaLaunchAttribute& attribute : std::span(launch.attrs, launch.numAttrs)) {
    if (attribute.id != cudaLaunchAttributeClusterDimension) stop("a launch's attribute is not simulated");
    grid.cluster_blocks = attribute.val.clusterDim.x;
    require(chip().architecture >= 90 && grid.cluster_blocks <= kPortableClusterBlocks &&
                grid.size.x % grid.cluster_blocks == 0,
            cudaErrorInvalidClusterSize);
  }
  return grid;
}

void run(Module& module, Grid grid, std::vector<std::int64_t> words, int device) {
  if (module.is_unloaded) stop("a kernel was unloaded before it had run");
  if (has_defect("kernel")) return;
  if (module.entry == nullptr) module.entry = compile_for_host(std::exchange(module.image.program, {}));
  if (const auto variable = module.fault_record.find(device); variable != module.fault_record.end())
    std::memcpy(static_cast<void*>(&grid.fault_record), bytes_at(variable->second, sizeof(void*)), sizeof(void*));
  for (std::int64_t& word : words) word = translate_argument(word, device);
  run_grid(module.entry, grid, words.data());
}

}  // namespace

SPOOL_ENTRY cudaError_t cudaLibraryLoadData(cudaLibrary_t* library, const void* code, cudaJitOption* /*options*/,
                                            void** /*values*/, unsigned /*count*/,
                                            cudaLibraryOption* /*library_options*/, void** /*library_values*/,
                                            unsigned /*library_count*/) {
  return enter_runtime(__func__, [&] {
    const auto image = nlohmann::json::parse(static_cast<const char*>(code), nullptr, false);
    require(image.is_object(), cudaErrorInvalidKernelImage);
    require(image["architecture"] == chip().architecture, cudaErrorNoKernelImageForDevice);
    *library = reinterpret_cast<cudaLibrary_t>(new ModulePointer(std::make_shared<Module>(image)));
  });
}

SPOOL_ENTRY cudaError_t cudaLibraryUnload(cudaLibrary_t library) {
  return enter_runtime(__func__, [&] {
    module_of(library)->is_unloaded = true;
    for (const auto& [device, variable] : module_of(library)->fault_record) free_on_device(variable);
    delete &module_of(library);
  });
}

SPOOL_ENTRY cudaError_t cudaLibraryGetKernel(cudaKernel_t* kernel, cudaLibrary_t library, const char* name) {
  return enter_runtime(__func__, [&] {
    require(std::strcmp(name, "kernel") == 0, cudaErrorSymbolNotFound);
    *kernel = reinterpret_cast<cudaKernel_t>(library);
  });
}

SPOOL_ENTRY cudaError_t cudaLibraryGetGlobal(void** address, std::size_t* bytes, cudaLibrary_t library,
                                             const char* name) {
  return enter_runtime(__func__, [&] {
    Module& module = *module_of(library);
    require(std::ranges::count(module.image.variables, name) > 0, cudaErrorSymbolNotFound);
    if (std::strcmp(name, "fault_record") != 0) stop("the variable {} is not simulated", name);
    void*& variable = module.fault_record[current_device()];
    if (variable == nullptr) variable = allocate_on_device(current_device(), sizeof(void*));
    if (variable == nullptr) module.fault_record.erase(current_device());
    require(module.fault_record.contains(current_device()), cudaErrorMemoryAllocation);
    *address = variable;
    if (bytes != nullptr) *bytes = sizeof(void*);
  });
}

SPOOL_ENTRY cudaError_t cudaKernelSetAttributeForDevice(cudaKernel_t kernel, cudaFuncAttribute attribute, int value,
                                                        int device) {
  return enter_runtime(__func__, [&] {
    if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) stop("a kernel's attribute is not simulated");
    Module& module = *module_of(kernel);
    require(value >= 0 && std::cmp_less_equal(value + module.image.static_shared_bytes, chip().shared_bytes),
            cudaErrorInvalidValue);
    module.shared_limit[device] = value;
  });
}

SPOOL_ENTRY cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* configuration, const void* kernel,
                                            void** arguments) {
  return enter_runtime(__func__, [&] {
    const ModulePointer& module = module_of(kernel);
    const Grid grid = checked_grid(*configuration, *module);
    std::vector<std::int64_t> words((module->image.argument_bytes + sizeof(std::int64_t) - 1) / sizeof(std::int64_t));
    std::memcpy(words.data(), arguments[0], module->image.argument_bytes);
    machine().kernels.insert(module->traffic.kind());
    const Bytes own_bytes = module->traffic.bytes(words);
    launch(stream_of(configuration->stream),
           {.run = [module, grid, words, device = current_device()] { run(*module, grid, words, device); },
            .own_bytes = own_bytes,
            .spills = module->image.spills});
  });
}

}  // namespace spool::simulator
