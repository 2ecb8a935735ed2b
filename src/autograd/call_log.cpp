#include "src/autograd/call_log.h"

#include <bit>
#include <functional>
#include <string_view>

namespace spool {
namespace {

/// Mixes a word into a digest, so that each of its bits changes many.
void mix(std::uint64_t& digest, std::uint64_t word) {
  digest = (digest ^ word) * 0x9E3779B97F4A7C15;
  digest ^= digest >> 32;
}

void mix(std::uint64_t& digest, std::string_view bytes) { mix(digest, std::hash<std::string_view>()(bytes)); }

std::uint64_t digest_of_read(std::uint64_t signature, int position, const Tensor& input) {
  const TensorImpl& impl = input.impl();
  std::uint64_t digest = signature;
  mix(digest, position);
  mix(digest, reinterpret_cast<std::uintptr_t>(impl.storage.get()));
  mix(digest, impl.storage->epoch);
  mix(digest, impl.storage->version);
  mix(digest, impl.offset);
  for (const int64_t stride : impl.strides) mix(digest, stride);
  return digest;
}

}  // namespace

std::uint64_t CallLog::signature_of(const Call& call) {
  const std::span<const std::byte> settings = call.attributes.bytes();
  std::uint64_t digest = 0;
  mix(digest, call.op.name);
  mix(digest, std::string_view(reinterpret_cast<const char*>(settings.data()), settings.size()));
  for (const Tensor& input : call.inputs) {
    mix(digest, input.defined() ? input.dim() : -1);
    if (!input.defined()) continue;
    mix(digest, static_cast<std::uint64_t>(input.dtype()));
    for (const int64_t size : input.shape()) mix(digest, size);
    // Such memory changes without a count of writes, and is read in the op that is logged, even inside `compile`.
    if (has_storage(input) && input.impl().storage->is_volatile() && input.device().kind() == Device::Kind::cpu) {
      const Storage& storage = *input.impl().storage;
      mix(digest, std::string_view(reinterpret_cast<const char*>(storage.buffer.data()), storage.bytes));
    }
    if (const std::optional<Number>& number = input.impl().literal) {
      mix(digest, is_floating(number->dtype()) ? std::bit_cast<int64_t>(number->as<double>()) : number->as<int64_t>());
    }
  }
  return digest;
}

void CallLog::add(const Call& call, std::uint64_t signature, std::uint64_t start) {
  signatures_.insert(signature);
  for (int position = 0; position < std::ssize(call.inputs); ++position) {
    const Tensor& input = call.inputs[position];
    if (!has_storage(input)) continue;
    // What the function makes counts too: it may keep that for later calls, to which it then comes from outside.
    reads_.insert(digest_of_read(signature, position, input));
    if (input.impl().storage->epoch < start) outside_storages_.insert(input.impl().storage);
  }
}

bool CallLog::has_read(std::uint64_t signature, int position, const Tensor& input) const {
  return reads_.contains(digest_of_read(signature, position, input));
}

}  // namespace spool
