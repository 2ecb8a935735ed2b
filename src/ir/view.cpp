#include "src/ir/view.h"

#include <algorithm>

namespace spool {

int64_t span_bytes(const View& view) {
  if (view.shape.numel() == 0) return 0;
  int64_t last = 0;
  for (int axis = 0; axis < view.shape.size(); ++axis) last += (view.shape[axis] - 1) * view.strides[axis];
  return (last + 1) * size_of(view.dtype);
}

View without_repeats(View view) {
  for (int axis = 0; axis < view.shape.size(); ++axis) {
    if (view.strides[axis] == 0) view.shape[axis] = std::min<int64_t>(view.shape[axis], 1);
  }
  return view;
}

bool is_same(const View& a, const View& b) {
  if (a.literal || b.literal) {
    return a.literal && b.literal && a.literal_slot == b.literal_slot &&
           (a.literal_slot >= 0 || a.literal->is_identical(*b.literal));
  }
  return a.data == b.data && a.dtype == b.dtype && a.shape == b.shape && same_addresses(a.shape, a.strides, b.strides);
}

bool may_overlap(const View& a, const View& b) {
  if (!a.present() || !b.present() || a.data + span_bytes(a) <= b.data || b.data + span_bytes(b) <= a.data)
    return false;
  // Blocks of columns of one matrix interleave without meeting.
  if (a.dtype != b.dtype || a.shape.size() != 2 || b.shape.size() != 2 || a.strides != b.strides || a.strides[1] != 1 ||
      a.strides[0] == 0) {
    return true;
  }
  const int64_t pitch = a.strides[0];
  const int64_t column = ((b.data - a.data) / size_of(a.dtype) % pitch + pitch) % pitch;
  return column < a.shape[1] || column + b.shape[1] > pitch;
}

}  // namespace spool
