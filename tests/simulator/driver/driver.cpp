#include <cuda_runtime_api.h>

#include <cstdio>
#include <cstdlib>

// cuDNN compiles its fused kernels while it plans, and then has the driver load them. This library takes the driver's
// name, and lets just that succeed. Each function declares only those leading parameters that it uses.

#define SPOOL_DRIVER extern "C" [[gnu::visibility("default")]] int

namespace {

template <class T>
int give(T* result, T value) {
  *result = value;
  return 0;
}

char loaded = 0;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)

SPOOL_DRIVER cuDriverGetVersion(int* version) { return give(version, CUDART_VERSION); }
SPOOL_DRIVER cuDeviceGetCount(int* count) { return give(count, 0); }
SPOOL_DRIVER cuGetErrorString(int /*status*/, const char** text) { return give(text, "no error"); }
SPOOL_DRIVER cuLibraryLoadData(char** library) { return give(library, &loaded); }
SPOOL_DRIVER cuLibraryGetKernel(char** kernel) { return give(kernel, &loaded); }
SPOOL_DRIVER cuLibraryUnload() { return 0; }

// cuDNN insists on finding these too.
#define SPOOL_UNUSED(name)                                                          \
  SPOOL_DRIVER name() {                                                             \
    std::fputs("simulated GPU: the driver's " #name " is not simulated\n", stderr); \
    std::abort();                                                                   \
  }

SPOOL_UNUSED(cuCtxGetCurrent)
SPOOL_UNUSED(cuCtxGetLimit)
SPOOL_UNUSED(cuCtxPopCurrent)
SPOOL_UNUSED(cuCtxPushCurrent)
SPOOL_UNUSED(cuDeviceGet)
SPOOL_UNUSED(cuGetErrorName)
SPOOL_UNUSED(cuKernelGetAttribute)
SPOOL_UNUSED(cuKernelSetAttribute)
SPOOL_UNUSED(cuLaunchCooperativeKernel)
SPOOL_UNUSED(cuLaunchKernel)
SPOOL_UNUSED(cuLaunchKernelEx)
SPOOL_UNUSED(cuLibraryLoadFromFile)
SPOOL_UNUSED(cuLinkAddData)
SPOOL_UNUSED(cuLinkComplete)
SPOOL_UNUSED(cuLinkCreate)
SPOOL_UNUSED(cuLinkDestroy)
SPOOL_UNUSED(cuOccupancyMaxActiveBlocksPerMultiprocessor)
SPOOL_UNUSED(cuOccupancyMaxPotentialClusterSize)
SPOOL_UNUSED(cuStreamGetCtx)
SPOOL_UNUSED(cuTensorMapEncodeTiled)

// NOLINTEND(readability-identifier-naming)
