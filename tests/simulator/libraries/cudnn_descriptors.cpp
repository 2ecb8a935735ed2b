#include "tests/simulator/libraries/cudnn_descriptors.h"

#include <unordered_map>

namespace spool::simulator {
namespace {

auto& all_notes() {
  static auto& notes = *new std::unordered_map<cudnnBackendDescriptor_t, std::shared_ptr<Notes>>();
  return notes;
}

std::string chip_as_json() {
  return nlohmann::json{{"deviceVer", chip().architecture * 10},
                        {"multiProcessorCount", chip().multiprocessors},
                        {"warpSize", 32},
                        {"maxSharedMemoryPerBlock", 48 << 10},
                        {"maxSharedMemoryPerBlockOptin", chip().shared_bytes},
                        {"reservedSharedMemoryPerBlock", chip().reserved_shared_bytes()},
                        {"maxRegistersPerSM", 65536},
                        {"maxCtasPerSM", chip().blocks_per_multiprocessor},
                        {"maxThreadsPerBlock", 1024},
                        {"maxThreadsPerSM", chip().threads_per_multiprocessor},
                        {"regsPerBlock", 65536},
                        {"totalGlobalMem", chip().memory_mib << 20},
                        {"smClockRateKHz", 1'980'000},
                        {"l2CacheSize", 50 << 20},
                        {"maxBlockSize", {1024, 1024, 64}},
                        {"memClockRateKHz", 2'619'000},
                        {"maxGridSize", {INT32_MAX, 65535, 65535}},
                        {"supportCoopLaunch", 1},
                        {"pciDeviceId", 0},
                        {"isTccDriver", 0},
                        {"cudaDeviceId", 0},
                        {"driverVer", CUDART_VERSION},
                        {"deviceName", chip().name}}
      .dump();
}

/// Tells a heuristic or a plan which chip it is for, in place of a handle.
void set_chip(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name) {
  static cudnnBackendDescriptor_t properties = [] {
    cudnnBackendDescriptor_t made = nullptr;
    const std::string text = chip_as_json();
    check(SPOOL_CUDNN(cudnnBackendCreateDescriptor)(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &made));
    check(SPOOL_CUDNN(cudnnBackendSetAttribute)(made, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR,
                                                std::ssize(text), text.c_str()));
    check(SPOOL_CUDNN(cudnnBackendFinalize)(made));
    return made;
  }();
  check(SPOOL_CUDNN(cudnnBackendSetAttribute)(descriptor, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                                              static_cast<void*>(&properties)));
}

/// Of the types whose values the simulator reads again.
std::size_t bytes_of(cudnnBackendAttributeType_t type) {
  if (type == CUDNN_TYPE_BOOLEAN) return 1;
  if (type == CUDNN_TYPE_FLOAT || type == CUDNN_TYPE_DATA_TYPE || type == CUDNN_TYPE_CONVOLUTION_MODE ||
      type == CUDNN_TYPE_POINTWISE_MODE || type == CUDNN_TYPE_REDUCTION_OPERATOR_TYPE) {
    return 4;
  }
  return type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_DOUBLE || type == CUDNN_TYPE_VOID_PTR ||
                 type == CUDNN_TYPE_BACKEND_DESCRIPTOR
             ? 8
             : 0;
}

bool uses_tensor_cores(cudnnBackendDescriptor_t configuration) {
  const auto get = SPOOL_CUDNN(cudnnBackendGetAttribute);
  cudnnBackendDescriptor_t engine = nullptr;
  std::array<cudnnBackendNumericalNote_t, CUDNN_NUMERICAL_NOTE_TYPE_COUNT> notes{};
  std::int64_t count = 0;
  check(SPOOL_CUDNN(cudnnBackendCreateDescriptor)(CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine));
  check(get(configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count,
            static_cast<void*>(&engine)));
  check(get(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, notes.size(), &count, notes.data()));
  SPOOL_CUDNN(cudnnBackendDestroyDescriptor)(engine);
  return std::count(notes.begin(), notes.begin() + count, CUDNN_NUMERICAL_NOTE_TENSOR_CORE) > 0;
}

void note_plan(cudnnBackendDescriptor_t descriptor, Notes& plan) {
  std::int64_t count = 0;
  check(SPOOL_CUDNN(cudnnBackendGetAttribute)(descriptor, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1,
                                              &count, &plan.workspace_bytes));
  plan.uses_tensor_cores = uses_tensor_cores(plan.one<void*>(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG));
  plan.rank = plan.linked(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).linked(CUDNN_ATTR_ENGINE_OPERATION_GRAPH).rank++;
}

}  // namespace

const std::shared_ptr<Notes>& notes_on(cudnnBackendDescriptor_t descriptor) {
  const auto found = all_notes().find(descriptor);
  if (found == all_notes().end()) stop("a cuDNN descriptor was used after it had been destroyed");
  return found->second;
}

SPOOL_ENTRY cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                                       cudnnBackendDescriptor_t* descriptor) {
  const auto real = SPOOL_CUDNN(cudnnBackendCreateDescriptor);
  if (is_inside_cudnn) return real(type, descriptor);
  return enter_cudnn(__func__, [&] {
    check(real(type, descriptor));
    all_notes()[*descriptor] = std::make_shared<Notes>(Notes{type});
  });
}

SPOOL_ENTRY cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  const auto real = SPOOL_CUDNN(cudnnBackendDestroyDescriptor);
  if (is_inside_cudnn) return real(descriptor);
  return enter_cudnn(__func__, [&] {
    all_notes().erase(descriptor);
    check(real(descriptor));
  });
}

SPOOL_ENTRY cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                                   cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                                                   std::int64_t count, const void* values) {
  const auto real = SPOOL_CUDNN(cudnnBackendSetAttribute);
  if (is_inside_cudnn) return real(descriptor, name, type, count, values);
  return enter_cudnn(__func__, [&] {
    if (type == CUDNN_TYPE_HANDLE) return;
    check(real(descriptor, name, type, count, values));
    Notes& notes = *notes_on(descriptor);
    notes.values[name].assign(static_cast<const char*>(values), count * bytes_of(type));
    if (type != CUDNN_TYPE_BACKEND_DESCRIPTOR) return;
    if (name == CUDNN_ATTR_OPERATIONGRAPH_OPS) {
      for (void* operation : notes.all<void*>(name)) notes.operations.push_back(notes_on(operation));
    } else {
      notes.links[name] = notes_on(notes.one<void*>(name));
    }
  });
}

SPOOL_ENTRY cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                                   cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                                                   std::int64_t most, std::int64_t* count, void* values) {
  const auto real = SPOOL_CUDNN(cudnnBackendGetAttribute);
  if (is_inside_cudnn) return real(descriptor, name, type, most, count, values);
  return enter_cudnn(__func__, [&] {
    check(real(descriptor, name, type, most, count, values));
    if (name != CUDNN_ATTR_ENGINEHEUR_RESULTS) return;
    const auto& graph = notes_on(descriptor)->links.at(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
    for (void* configuration : std::span(static_cast<void**>(values), std::min(most, *count)))
      notes_on(configuration)->links[CUDNN_ATTR_ENGINE_OPERATION_GRAPH] = graph;
  });
}

SPOOL_ENTRY cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  const auto real = SPOOL_CUDNN(cudnnBackendFinalize);
  if (is_inside_cudnn) return real(descriptor);
  return enter_cudnn(__func__, [&] {
    Notes& notes = *notes_on(descriptor);
    const bool is_plan = notes.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR;
    if (notes.type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) set_chip(descriptor, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP);
    if (is_plan) set_chip(descriptor, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP);
    check(real(descriptor));
    if (is_plan) note_plan(descriptor, notes);
    notes.is_finalized = true;
  });
}

}  // namespace spool::simulator
