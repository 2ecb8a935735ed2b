#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "src/compile/plan/sequence.h"

namespace spool::graph {

/// The results of a prologue, for certain values of the weights and the scalars that it reads.
struct Constants {
  struct Source {
    std::weak_ptr<Storage> storage;
    std::uint64_t version;
    int64_t origin;
  };

  std::vector<Source> sources;
  std::vector<Number> scalars;
  std::vector<Buffer> buffers;
  std::deque<PackCache> packs;  ///< One for each buffer.
  bool are_finite = false;
};

/// Where the plans that have equal prologues keep their latest constants.
struct SharedConstants {
  std::mutex mutex;
  std::shared_ptr<Constants> latest;
};

/// Those of one compiled function, by the signatures of their prologues. Its plans for other batch sizes or lengths
/// mostly have the same one, and so add no copy of the weights.
class ConstantPool {
 public:
  std::shared_ptr<SharedConstants> find(const std::string& signature);

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, std::weak_ptr<SharedConstants>> by_signature_;
};

/// The part of a plan that computes what depends on weights alone. Threads may use it at the same time.
class Prologue {
 public:
  Prologue(const Graph& graph, ConstantPool& pool);

  /// The constants for a trace, computed unless they are at hand, and entered in `bindings`. That has the trace's own
  /// addresses and scalars already. They stay valid while the result is held.
  std::shared_ptr<const Constants> bind(const Trace& trace, Bindings& bindings) const;

  /// Its share of the memory that the constants take.
  std::size_t kept_bytes() const { return bytes_ / shared_.use_count(); }

  /// The buffers from outside, and the literal slots, that it reads.
  const std::vector<int>& sources() const { return sources_; }
  const std::vector<int>& scalars() const { return scalars_; }

 private:
  /// A buffer that the prologue writes.
  struct Result {
    int buffer;
    int64_t begin;
    int64_t bytes;
    int last_use;  ///< Its position in the prologue, or -1 if the plan itself needs it.
  };

  std::string list_operands();
  bool are_current(const Constants& constants, const Trace& trace) const;
  void compute(Constants& constants, const Trace& trace, Bindings& bindings) const;

  const Graph& graph_;
  std::vector<int> sources_;
  std::vector<int> scalars_;
  std::vector<Result> results_;
  std::size_t bytes_ = 0;
  std::shared_ptr<SharedConstants> shared_;
};

}  // namespace spool::graph
