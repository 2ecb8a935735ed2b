#pragma once

#include <cstring>
#include <map>

#include "tests/simulator/libraries/cudnn.h"

// The graph API's descriptors are the real library's, which plans for the chip without a device. It keeps some
// attributes to itself, so the simulator notes them as they are set.

namespace spool::simulator {

struct Notes {
  template <class T>
  std::vector<T> all(cudnnBackendAttributeName_t name) const {
    const std::string& bytes = values.at(name);
    std::vector<T> list(bytes.size() / sizeof(T));
    std::memcpy(static_cast<void*>(list.data()), bytes.data(), bytes.size());
    return list;
  }

  template <class T>
  T one(cudnnBackendAttributeName_t name) const {
    return all<T>(name).at(0);
  }

  Notes& linked(cudnnBackendAttributeName_t name) const { return *links.at(name); }

  cudnnBackendDescriptorType_t type;
  std::map<cudnnBackendAttributeName_t, std::string> values = {};
  /// An engine configuration is linked to its graph by CUDNN_ATTR_ENGINE_OPERATION_GRAPH.
  std::map<cudnnBackendAttributeName_t, std::shared_ptr<Notes>> links = {};
  std::vector<std::shared_ptr<Notes>> operations = {};  ///< Of a graph.

  // For a plan, once it is finalized.
  bool is_finalized = false;
  bool uses_tensor_cores = false;
  std::int64_t workspace_bytes = 0;
  int rank = 0;  ///< How many plans its graph had before it; for a graph, how many it has.
};

const std::shared_ptr<Notes>& notes_on(cudnnBackendDescriptor_t descriptor);

}  // namespace spool::simulator
