#pragma once

#include <bit>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "src/base/pointer_map.h"
#include "src/dispatch/context.h"
#include "src/dispatch/op.h"

namespace spool::graph {

// Until a plan runs, a View holds a virtual address: a buffer's number, and an offset that may be negative.

inline constexpr int kOffsetBits = 44;
inline constexpr int64_t kLargestOffset = int64_t{1} << (kOffsetBits - 1);

inline std::byte* virtual_address(int buffer, int64_t offset = 0) {
  return std::bit_cast<std::byte*>((int64_t{buffer} << kOffsetBits) + kLargestOffset + offset);
}
inline int buffer_of(const View& view) { return static_cast<int>(std::bit_cast<int64_t>(view.data) >> kOffsetBits); }
inline int64_t offset_of(const View& view) { return view.data - virtual_address(buffer_of(view)); }

inline std::string_view bytes_of(const std::vector<int64_t>& key) {
  return {reinterpret_cast<const char*>(key.data()), key.size() * sizeof(int64_t)};
}

/// The ops of a stretch of a compiled function. What a plan depends on goes into the key; what may change from call to
/// call, which is the storages and the scalars, is kept beside it. Views leave no trace but their strides.
class Trace {
 public:
  struct Entry {
    std::weak_ptr<Storage> storage;
    std::shared_ptr<Storage> outside;  ///< Keeps alive a storage that was filled before the trace began.
    int64_t origin;                    ///< The byte that offsets count from: that of the first view seen.
    std::size_t bytes;
    Device device;
    int last_step = 0;
    int writes = 0;
    int written_at = 0;         ///< Where in the key the step of the last write starts.
    bool is_pointwise = false;  ///< In inference: whether that step is.
  };

  /// Where in the key the offset of a tensor operand is.
  struct Site {
    int word;
    int buffer;
  };

  /// One op, with virtual addresses. Each literal has its slot.
  struct Step {
    const Op* op = nullptr;
    Origin origin;
    Device device;
    Attributes attributes;
    std::vector<View> operands;
    std::vector<int> offset_slots;  ///< For each operand, the slot of its offset if that is a scalar, or -1.
    std::size_t input_count = 0;
    bool is_recomputed = false;  ///< It repeats an earlier step in order to spare memory.
    bool is_checked = false;     ///< Its data is known to be good.
  };

  void append(const Call& call, std::span<const Tensor> outputs, bool is_checked);

  /// Ends the trace: adds to the key which results are still held, and takes hold of them.
  void seal();

  /// Forgets everything, and keeps the capacity. Results that were never computed stay unusable.
  void clear();

  int step_count() const { return step_count_; }
  const std::vector<int64_t>& key() const { return key_; }
  const std::vector<Entry>& entries() const { return entries_; }
  const std::vector<Number>& literals() const { return literals_; }
  /// Whether no step records or computes a gradient.
  bool is_inference() const { return is_inference_; }

  /// The bytes of the results that a plan might fuse with the op before them, or compute once from the weights.
  std::size_t avoidable_bytes() const { return avoidable_bytes_; }

  bool holds(const Storage& storage) const { return outside_indices_.find(&storage) >= 0; }

  /// Whether the tensor has its values, and no step changes them. Scalars and undefined tensors do.
  bool is_settled(const Tensor& tensor) const;

  /// Reads the step that starts at a word of the key, and returns where the next one does.
  int read_step(int start, Step& step) const;

  // After `seal`.

  const std::vector<Site>& sites() const { return sites_; }

  /// Takes the offsets of some sites out of the key. The other offsets in their buffers then count from the start.
  void make_offsets_scalars(std::span<const int> moving);

  /// The storage if it is from outside or is a result that is held, else null.
  Storage* lasting(int buffer) const { return lasting_[buffer].get(); }

  /// The address that a lasting buffer's offsets count from. Allocates a held result if need be.
  std::byte* address(int buffer) const;

  /// Declares the held results computed, apart from those without memory, which a failure kept from being reached.
  void publish_results() const;

  void for_each_step(const std::function<void(Step&)>& visit) const;

 private:
  void append_operand(const Tensor& tensor, bool is_output);
  void count_avoidable_bytes(const Call& call, const Tensor& result);
  int index_of(const TensorImpl& impl, bool is_output);
  int literal_slot(const Number& number);

  std::vector<int64_t> key_;
  std::vector<Site> sites_;
  int step_count_ = 0;
  bool is_inference_ = true;
  std::size_t avoidable_bytes_ = 0;
  int step_start_ = 0;  ///< Where in the key the last step starts.
  std::vector<Entry> entries_;
  PointerMap outside_indices_;
  std::vector<Number> literals_;
  std::vector<std::shared_ptr<Storage>> lasting_;
};

/// Runs a sealed trace as eager code would have, freeing each temporary after its last use. `step` counts
/// them, for a caller that catches an error.
void run_op_by_op(const Trace& trace, int& step);

}  // namespace spool::graph
