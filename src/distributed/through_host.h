#pragma once

#include "src/runtime/backend.h"
#include "src/runtime/collectives.h"

namespace spool::distributed {

/// Collectives on a GPU's memory by way of the host's, for ranks that share a GPU, which NCCL refuses.
class ThroughHost final : public Collectives {
 public:
  ThroughHost(Job& job, Backend& gpu) : job_(job), gpu_(gpu) {}

  void all_reduce(const View& values, Reducer reducer) override {
    const Copy copy = download(values);
    job_.all_reduce(copy.on_host, reducer);
    upload(copy);
  }

  void broadcast(const View& values, int root) override {
    const Copy copy = download(values);
    job_.broadcast(copy.on_host, root);
    upload(copy);
  }

  void all_gather(const View& own, const View& all) override {
    const Copy gathered(all);
    job_.all_gather(download(own).on_host, gathered.on_host);
    upload(gathered);
  }

  void start_sum(const View& values) override { job_.start_sum(sums_.emplace_back(download(values)).on_host); }
  void advance_sums() override { job_.advance_sums(); }

  void finish_sums() override {
    job_.finish_sums();
    for (const Copy& copy : std::exchange(sums_, {})) upload(copy);
  }

 private:
  struct Copy {
    explicit Copy(const View& values)
        : on_gpu(values),
          memory(cpu_backend().allocator(), values.dense_bytes()),
          on_host(View::dense(memory.data(), values.dtype, values.shape)) {}

    View on_gpu;
    Buffer memory;
    View on_host;
  };

  Copy download(const View& values) const {
    Copy copy(values);
    if (values.present()) gpu_.download(values.data, copy.on_host.data, values.dense_bytes());
    return copy;
  }

  void upload(const Copy& copy) const {
    if (copy.on_gpu.present()) gpu_.upload(copy.on_host.data, copy.on_gpu.data, copy.on_gpu.dense_bytes());
  }

  Job& job_;
  Backend& gpu_;
  std::vector<Copy> sums_;  ///< Those that are under way.
};

}  // namespace spool::distributed
