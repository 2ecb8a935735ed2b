#pragma once

#include <algorithm>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "src/compile/graph/def_use.h"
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
/// mostly have the same ones, and so add no copy of the weights.
class ConstantPool {
 public:
  /// The pool keeps what it gives out until the next call of the function that asks for anything is over, so that plans
  /// which run only once hand it on.
  std::shared_ptr<SharedConstants> find(const std::string& signature);

  void start_call();
  void clear();

 private:
  struct Entry {
    std::shared_ptr<SharedConstants> shared;
    bool is_recent = false;
  };

  std::mutex mutex_;
  std::unordered_map<std::string, Entry> by_signature_;
  bool has_recent_ = false;
};

/// Instructions of a plan that compute from weights alone, and share no result with the other such instructions. So a
/// constant that follows a size does not cost the others their place in the pool. Threads may use it at the same time.
class Prologue {
 public:
  /// All those of a graph.
  static std::vector<Prologue> of(const Graph& graph, const Trace& trace, ConstantPool& pool);

  /// The constants for a trace, computed unless they are at hand, and entered in `bindings`. That has the trace's own
  /// addresses and scalars already. They stay valid while the result is held.
  std::shared_ptr<const Constants> bind(const Trace& trace, Bindings& bindings) const;

  /// Its share of the memory that the constants take.
  std::size_t kept_bytes() const { return bytes_ / std::max<long>(shared_.use_count() - 1, 1); }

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

  explicit Prologue(const Graph& graph) : graph_(graph) {}

  std::string list_operands(const Trace& trace, const DefUse& own, const DefUse& later);
  bool are_current(const Constants& constants, const Trace& trace) const;
  void compute(Constants& constants, const Trace& trace, Bindings& bindings) const;

  const Graph& graph_;
  std::vector<int> positions_;  ///< In the graph's prologue.
  std::vector<int> sources_;
  std::vector<int> scalars_;
  std::vector<Result> results_;
  std::size_t bytes_ = 0;
  std::shared_ptr<SharedConstants> shared_;
};

}  // namespace spool::graph
