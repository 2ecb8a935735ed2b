#include "src/compile/trace/trace.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "src/dispatch/profile_mode.h"

namespace spool::graph {
namespace {

// A step's words in the key are a StepHeader, its attributes, and for each operand an OperandHeader. A tensor's header
// is followed by its offset, its shape and its strides; a moving tensor has the slot of its offset instead. The headers
// have no padding, so equal steps give equal words.

struct StepHeader {
  enum Flags : std::uint8_t { kPlaced = 1, kChecked = 2, kRecomputed = 4 };

  const Op* op;
  const char* name;
  std::int32_t input_count;
  std::int32_t output_count;
  std::uint8_t name_size;
  std::uint8_t attribute_words;
  std::uint8_t backward;
  std::uint8_t flags;
  std::array<std::uint8_t, 2> device;
  std::array<std::uint8_t, 2> placed_on;
};

struct OperandHeader {
  enum class Kind : std::uint8_t { absent, literal, tensor, moving_tensor };

  Kind kind = Kind::absent;
  DType dtype = DType::f32;
  std::int16_t rank = 0;
  std::int32_t index = 0;  ///< Of the buffer or the literal.
};

static_assert(std::has_unique_object_representations_v<StepHeader> && sizeof(OperandHeader) == sizeof(int64_t));

std::array<std::uint8_t, 2> packed(Device device) {
  return {static_cast<std::uint8_t>(device.kind()), static_cast<std::uint8_t>(device.index())};
}

Device unpacked(std::array<std::uint8_t, 2> device) {
  return Device::Kind{device[0]} == Device::Kind::cpu ? Device::cpu(device[1]) : Device::cuda(device[1]);
}

void launch(const Trace::Step& step) {
  const auto run = [&] { launch_kernel(*step.op, step.attributes, step.device, step.operands, step.input_count); };
  ProfileMode* profile = ProfileMode::active();
  if (profile == nullptr) return run();
  std::size_t bytes = 0;
  for (const View& output : std::span(step.operands).subspan(step.input_count))
    bytes += output.present() ? output.dense_bytes() : 0;
  profile->time(step.origin.label(), step.device, bytes, run);
}

}  // namespace

void Trace::append(const Call& call, std::span<const Tensor> outputs, bool is_checked) {
  // Whatever can fail comes first, so that a failed op leaves the trace as it was.
  const Device device = outputs.front().device();
  backend_of(device);
  for (const Tensor& input : call.inputs) {
    if (input.defined() && !is_literal(input) && input.impl().storage->awaited_from != this)
      require_computed(*input.impl().storage);
  }
  for (const Tensor& output : outputs) {
    if (output.defined() && output.impl().storage->bytes >= kLargestOffset) {
      fail_for_memory(to_string(device), output.impl().storage->bytes, memory_stats(device).used_bytes);
    }
  }
  const Origin origin = Origin::of(call.op.name);
  const std::span<const std::byte> attributes = call.attributes.bytes();
  const StepHeader header{
      &call.op,
      origin.name.data(),
      static_cast<std::int32_t>(call.inputs.size()),
      static_cast<std::int32_t>(outputs.size()),
      static_cast<std::uint8_t>(origin.name.size()),
      static_cast<std::uint8_t>(attributes.size() / sizeof(int64_t)),
      origin.backward,
      static_cast<std::uint8_t>((origin.device ? StepHeader::kPlaced : 0) | (is_checked ? StepHeader::kChecked : 0) |
                                (dispatch_context().is_recomputing ? StepHeader::kRecomputed : 0)),
      packed(device),
      packed(origin.device.value_or(device))};
  step_start_ = static_cast<int>(key_.size());
  for (const int64_t word : std::bit_cast<std::array<int64_t, sizeof(header) / sizeof(int64_t)>>(header))
    key_.push_back(word);
  for (std::size_t byte = 0; byte < attributes.size(); byte += sizeof(int64_t)) {
    std::memcpy(&key_.emplace_back(), &attributes[byte], sizeof(int64_t));
  }
  for (const Tensor& input : call.inputs) append_operand(input, false);
  for (const Tensor& output : outputs) append_operand(output, true);
  ++step_count_;

  is_inference_ = is_inference_ && spool::is_inference();
  if (is_inference_) count_avoidable_bytes(call, outputs.front());
}

void Trace::count_avoidable_bytes(const Call& call, const Tensor& result) {
  const auto storage_of = [](const Tensor& x) { return x.defined() ? x.impl().storage.get() : nullptr; };
  const auto is_known = [&](const Tensor& input) {
    return storage_of(input) == nullptr || storage_of(input)->is_steady();
  };
  const auto is_pointwise_result = [&](const Tensor& input) {
    const Storage* storage = storage_of(input);
    return storage != nullptr && storage->awaited_from == this && entries_[storage->deferred_index].is_pointwise;
  };
  if ((call.op.is_pointwise && std::ranges::any_of(call.inputs, is_pointwise_result)) ||
      std::ranges::all_of(call.inputs, is_known)) {
    avoidable_bytes_ += result.numel() * size_of(result.dtype());
  }
  if (const Storage* own = storage_of(result); own->awaited_from == this)
    entries_[own->deferred_index].is_pointwise = call.op.is_pointwise;
}

void Trace::append_operand(const Tensor& tensor, bool is_output) {
  using Kind = OperandHeader::Kind;
  const auto append_header = [&](const OperandHeader& header) { key_.push_back(std::bit_cast<int64_t>(header)); };
  if (!tensor.defined()) return append_header({});
  const TensorImpl& impl = tensor.impl();
  if (impl.literal) return append_header({Kind::literal, impl.dtype, 0, literal_slot(*impl.literal)});
  const int index = index_of(impl, is_output);
  entries_[index].last_step = step_count_;
  if (is_output) {
    ++entries_[index].writes;
    entries_[index].written_at = step_start_;
  }
  append_header({Kind::tensor, impl.dtype, static_cast<std::int16_t>(impl.shape.size()), index});
  sites_.push_back({static_cast<int>(key_.size()), index});
  key_.push_back(impl.offset * size_of(impl.dtype) - entries_[index].origin);
  for (const int64_t size : impl.shape) key_.push_back(size);
  for (const int64_t stride : impl.strides) key_.push_back(stride);
}

int Trace::index_of(const TensorImpl& impl, bool is_output) {
  Storage& storage = *impl.storage;
  if (storage.awaited_from == this) return storage.deferred_index;
  const int next = static_cast<int>(entries_.size());
  if (is_output && storage.buffer.data() == nullptr) {
    storage.awaited_from = this;
    storage.deferred_index = next;
    entries_.push_back({impl.storage, nullptr, 0, storage.bytes, impl.device});
    return next;
  }
  if (const int known = outside_indices_.find(&storage); known >= 0) return known;
  entries_.push_back({impl.storage, impl.storage, impl.offset * size_of(impl.dtype), storage.bytes, impl.device});
  return outside_indices_[&storage] = next;
}

// Equal scalars share a slot, if they are near each other. So a learning rate is one input of a plan, not one for
// each parameter, and two ops on the same number can be found equal.
int Trace::literal_slot(const Number& number) {
  constexpr int kMostCompared = 64;
  const int count = static_cast<int>(literals_.size());
  for (int slot = count - 1; slot >= std::max(count - kMostCompared, 0); --slot) {
    if (literals_[slot].is_identical(number)) return slot;
  }
  literals_.push_back(number);
  return count;
}

bool Trace::is_settled(const Tensor& tensor) const {
  if (!tensor.defined() || is_literal(tensor)) return true;
  const Storage& storage = *tensor.impl().storage;
  if (storage.awaited_from != nullptr) return false;
  const int index = outside_indices_.find(&storage);
  return index < 0 || entries_[index].writes == 0;
}

void Trace::seal() {
  for (const Entry& entry : entries_) {
    const Storage* storage = lasting_.emplace_back(entry.storage.lock()).get();
    const bool is_weight = storage != nullptr && storage->is_steady();
    key_.push_back((storage != nullptr ? 1 : 0) | (entry.outside ? 2 : 0) | (is_weight ? 4 : 0) |
                   packed(entry.device)[0] << 8 | packed(entry.device)[1] << 16);
  }
  key_.push_back(static_cast<int>(tf32_mode()) << 1 | (is_deterministic() ? 1 : 0));
}

void Trace::make_offsets_scalars(std::span<const int> moving) {
  std::vector<bool> is_affected(entries_.size());
  for (const int site : moving) is_affected[sites_[site].buffer] = true;
  for (const auto& [word, buffer] : sites_) key_[word] += is_affected[buffer] ? entries_[buffer].origin : 0;
  for (const int site : moving) {
    const auto [word, buffer] = sites_[site];
    auto header = std::bit_cast<OperandHeader>(key_[word - 1]);
    header.kind = OperandHeader::Kind::moving_tensor;
    key_[word - 1] = std::bit_cast<int64_t>(header);
    literals_.emplace_back(std::exchange(key_[word], std::ssize(literals_)));
    entries_[buffer].origin = 0;
    key_.push_back(static_cast<int64_t>(entries_[buffer].bytes));
  }
}

void Trace::clear() {
  // Never the address of a trace.
  static constexpr char kAbandoned = 0;
  for (const Entry& entry : entries_) {
    const std::shared_ptr<Storage> storage = entry.outside ? nullptr : entry.storage.lock();
    if (storage && storage->awaited_from == this) storage->awaited_from = &kAbandoned;
    // Another thread may have packed a weight since the write was traced.
    if (entry.outside && entry.writes > 0) entry.outside->packs.clear();
  }
  key_.clear();
  sites_.clear();
  step_count_ = 0;
  is_inference_ = true;
  avoidable_bytes_ = 0;
  entries_.clear();
  outside_indices_.clear();
  literals_.clear();
  lasting_.clear();
}

std::byte* Trace::address(int buffer) const {
  Storage& storage = *lasting_[buffer];
  const Entry& entry = entries_[buffer];
  if (storage.buffer.data() == nullptr) storage.buffer = Buffer(backend_of(entry.device).allocator(), storage.bytes);
  return storage.buffer.data() + entry.origin;
}

void Trace::publish_results() const {
  for (const std::shared_ptr<Storage>& storage : lasting_) {
    if (storage && storage->awaited_from == this && storage->buffer.data() != nullptr) storage->awaited_from = nullptr;
  }
}

int Trace::read_step(int start, Step& step) const {
  const int64_t* word = &key_[start];
  const auto take = [&](std::size_t count) { return std::span(std::exchange(word, word + count), count); };
  StepHeader header{};
  std::memcpy(&header, take(sizeof(header) / sizeof(int64_t)).data(), sizeof(header));
  step.op = header.op;
  step.origin = {{header.name, header.name_size}, std::nullopt, header.backward != 0};
  if ((header.flags & StepHeader::kPlaced) != 0) step.origin.device = unpacked(header.placed_on);
  step.is_recomputed = (header.flags & StepHeader::kRecomputed) != 0;
  step.is_checked = (header.flags & StepHeader::kChecked) != 0;
  step.device = unpacked(header.device);
  step.attributes = Attributes::from_words(take(header.attribute_words));
  step.input_count = header.input_count;
  step.operands.assign(header.input_count + header.output_count, View());
  step.offset_slots.assign(step.operands.size(), -1);
  for (int* slot = step.offset_slots.data(); View& view : step.operands) {
    const auto operand = std::bit_cast<OperandHeader>(*word++);
    int& offset_slot = *slot++;
    view.dtype = operand.dtype;
    if (operand.kind == OperandHeader::Kind::literal) {
      view.literal = literals_[operand.index];
      view.literal_slot = operand.index;
    } else if (operand.kind != OperandHeader::Kind::absent) {
      const int64_t offset = *word++;
      if (operand.kind == OperandHeader::Kind::moving_tensor) offset_slot = static_cast<int>(offset);
      view.data = virtual_address(operand.index, offset_slot >= 0 ? literals_[offset_slot].as<int64_t>() : offset);
      view.shape = Shape(take(operand.rank));
      view.strides = Strides(take(operand.rank));
    }
  }
  return static_cast<int>(word - key_.data());
}

void Trace::for_each_step(const std::function<void(Step&)>& visit) const {
  Step step;
  for (int index = 0, start = 0; index < step_count_; ++index) {
    start = read_step(start, step);
    visit(step);
  }
}

void run_op_by_op(const Trace& trace, int& step) {
  const std::vector<Trace::Entry>& entries = trace.entries();
  std::vector<Buffer> temporaries(entries.size());
  std::vector<int> used;
  std::vector<Storage*> unwritten;  // The held results of the current step.
  const auto run = [&](Trace::Step& each) {
    if (trace.is_inference()) {
      attach_packs(*each.op, std::span(each.operands).first(each.input_count), [&](std::size_t position) {
        const Trace::Entry& entry = entries[buffer_of(each.operands[position])];
        return entry.writes == 0 ? entry.outside.get() : nullptr;
      });
    }
    for (View& view : each.operands) {
      if (!view.present()) continue;
      const int buffer = used.emplace_back(buffer_of(view));
      Storage* lasting = trace.lasting(buffer);
      Buffer& memory = temporaries[buffer];
      if (lasting != nullptr && lasting->buffer.data() == nullptr) unwritten.push_back(lasting);
      if (lasting == nullptr && memory.data() == nullptr) {
        memory = Buffer(backend_of(entries[buffer].device).allocator(), entries[buffer].bytes);
      }
      view.data = (lasting != nullptr ? trace.address(buffer) : memory.data()) + offset_of(view);
    }
    launch(each);
    for (const int buffer : used) {
      if (entries[buffer].last_step == step) temporaries[buffer] = Buffer();
    }
    used.clear();
    unwritten.clear();
    ++step;
  };
  try {
    trace.for_each_step(run);
  } catch (...) {
    for (Storage* storage : unwritten) storage->buffer = Buffer();
    throw;
  }
}

}  // namespace spool::graph
