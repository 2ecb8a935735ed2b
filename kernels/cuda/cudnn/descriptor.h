#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "kernels/cuda/cudnn/library.h"

namespace spool::cuda {

/// An object of cuDNN's graph API, which is set up attribute by attribute and then finalized.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type)
      : handle_([type](cudnnBackendDescriptor_t* created) { check(cudnnBackendCreateDescriptor(type, created)); }) {}

  cudnnBackendDescriptor_t get() const { return handle_.get(); }

  template <class T>
  void set_all(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, std::span<const T> values) const {
    check(cudnnBackendSetAttribute(get(), name, type, std::ssize(values), static_cast<const void*>(values.data())));
  }

  template <class T>
  void set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, T value) const {
    set_all<T>(name, type, {&value, 1});
  }

  void set(cudnnBackendAttributeName_t name, const Descriptor& other) const {
    set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, other.get());
  }

  void set_integers(cudnnBackendAttributeName_t name, const IntList& values) const {
    set_all<std::int64_t>(name, CUDNN_TYPE_INT64, values);
  }

  void finalize() const { check(cudnnBackendFinalize(get())); }
  bool try_finalize() const { return cudnnBackendFinalize(get()) == CUDNN_STATUS_SUCCESS; }

  /// Reads an attribute of up to `most` plain values.
  template <class T>
  std::vector<T> read(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, std::int64_t most) const {
    std::vector<T> values(most);
    std::int64_t count = 0;
    check(cudnnBackendGetAttribute(get(), name, type, most, &count, values.data()));
    values.resize(std::min(count, most));
    return values;
  }

  /// Reads an attribute of up to `most` descriptors.
  std::vector<Descriptor> read(cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t type,
                               std::int64_t most) const {
    std::vector<Descriptor> descriptors;
    std::vector<cudnnBackendDescriptor_t> raw;
    while (std::ssize(raw) < most) raw.push_back(descriptors.emplace_back(type).get());
    std::int64_t count = 0;
    check(cudnnBackendGetAttribute(get(), name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, &count,
                                   static_cast<void*>(raw.data())));
    descriptors.erase(descriptors.begin() + std::min(count, most), descriptors.end());
    return descriptors;
  }

 private:
  Handle<cudnnBackendDescriptor_t, cudnnBackendDestroyDescriptor> handle_;
};

}  // namespace spool::cuda
