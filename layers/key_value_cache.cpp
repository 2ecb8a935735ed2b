#include "spool/nn/key_value_cache.h"

#include <algorithm>
#include <array>

#include "spool/ops/creation.h"
#include "spool/ops/indexing.h"
#include "spool/ops/joining.h"
#include "src/dispatch/export_mode.h"
#include "src/dispatch/node.h"

namespace spool::nn {
namespace {

constexpr std::string_view kCacheName = "KeyValueCache";
constexpr int kSteps = 2;

Shape with_steps(Shape shape, int64_t steps) {
  shape[kSteps] = steps;
  return shape;
}

void require_alike(const Tensor& room, int64_t size, const Tensor& added) {
  if (with_steps(room.shape(), 0) == with_steps(added.shape(), 0) && room.dtype() == added.dtype() &&
      room.device() == added.device())
    return;
  fail(kCacheName, "it holds {} {} on {}, which {} {} on {} cannot follow", room.dtype(),
       with_steps(room.shape(), size), room.device(), added.dtype(), added.shape(), added.device());
}

/// A tensor that starts with the first `size` steps of `room`, and goes on with `added`. It may be `room` itself.
Tensor extended(const Tensor& room, int64_t size, const Tensor& added) {
  // Neither the tape nor an export can follow writes into memory that outlasts the call.
  if (ExportMode::active() != nullptr || needs_history(std::array{room, added}) || skips_kernels())
    return size > 0 ? cat({room.slice(kSteps, 0, size), added}, kSteps) : added;
  const int64_t end = size + added.size(kSteps);
  const bool fits = size > 0 && end <= room.size(kSteps) && !room.requires_grad() && is_exclusive(room);
  // The first steps get no room to spare, since an encoder's never grow.
  Tensor result = fits ? room : zeros(with_steps(added.shape(), size + end), {added.dtype(), added.device()});
  if (!fits && size > 0) result.slice(kSteps, 0, size).copy_(room.slice(kSteps, 0, size));
  result.slice(kSteps, size, end).copy_(added);
  return result;
}

}  // namespace

void KeyValueCache::append(const Tensor& keys, const Tensor& values) {
  if (keys.dim() != 4 || values.dim() != 4 ||
      !std::equal(keys.shape().begin(), keys.shape().end() - 1, values.shape().begin()))
    fail(kCacheName, "the keys {} and the values {} must be [batch, heads, steps, features]", keys.shape(),
         values.shape());
  if (size_ > 0) {
    require_alike(keys_, size_, keys);
    require_alike(values_, size_, values);
  }
  // If the second fails, the first has changed nothing before `size_`.
  keys_ = extended(keys_, size_, keys);
  values_ = extended(values_, size_, values);
  size_ += keys.size(kSteps);
}

void KeyValueCache::truncate(int64_t size) {
  if (size < 0) fail(kCacheName, "cannot keep {} steps", size);
  size_ = std::min(size_, size);
}

void KeyValueCache::select(const Tensor& samples) {
  if (size_ == 0) return;
  const Tensor keys = index_select(keys_, 0, samples);
  values_ = index_select(values_, 0, samples);
  keys_ = keys;
}

}  // namespace spool::nn
