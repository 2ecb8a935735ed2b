#include "tests/simulator/libraries/arrays.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <numeric>

#include "src/ir/convert.h"
#include "tests/simulator/machine/machine.h"
#include "tests/simulator/machine/memory.h"

namespace spool::simulator {
namespace {

template <class Stored, class Visit>
void walk(Stored* element, std::span<const std::int64_t> sizes, const std::int64_t* strides, Visit& visit) {
  for (std::int64_t index = 0; index < sizes[0]; ++index, element += *strides)
    sizes.size() == 1 ? visit(*element) : walk(element, sizes.subspan(1), strides + 1, visit);
}

template <class Stored, class Visit>
void visit_as(const Array& array, int device, Visit visit) {
  if (array.strides.empty()) return visit_as<Stored>({array.address, array.dtype, {array.count()}, {1}}, device, visit);
  if (std::bit_cast<std::size_t>(array.address) % sizeof(Stored) != 0) stop("a library was given a misaligned array");
  std::int64_t last = 0;
  for (std::size_t axis = 0; axis < array.sizes.size(); ++axis) last += (array.sizes[axis] - 1) * array.strides[axis];
  auto* first = reinterpret_cast<Stored*>(bytes_at(array.address, (last + 1) * sizeof(Stored), device));
  walk(first, array.sizes, array.strides.data(), visit);
}

/// Calls `visit` with each element, in row-major order.
template <class Visit>
void for_each_element(const Array& array, int device, Visit visit) {
  if (array.address == nullptr || array.count() == 0) return;
  if (array.dtype == DType::f64) return visit_as<double>(array, device, visit);
  if (array.dtype == DType::f32) return visit_as<float>(array, device, visit);
  array.dtype == DType::f16 ? visit_as<Float16>(array, device, visit) : visit_as<BFloat16>(array, device, visit);
}

}  // namespace

std::int64_t Array::count() const { return std::reduce(sizes.begin(), sizes.end(), 1LL, std::multiplies()); }

template <class T>
std::vector<T> read(const Array& array, int device) {
  std::vector<T> values(array.count());
  for_each_element(array, device, [next = values.data()](auto element) mutable { *next++ = convert<T>(element); });
  return values;
}

template <class T>
void write(const std::vector<T>& values, const Array& array, int device) {
  for_each_element(array, device, [next = values.data()]<class Stored>(Stored& element) mutable {
    element = convert<Stored>(*next++);
  });
}

template std::vector<float> read(const Array&, int);
template std::vector<double> read(const Array&, int);
template void write(const std::vector<float>&, const Array&, int);
template void write(const std::vector<double>&, const Array&, int);

void spoil(void* workspace, std::size_t bytes, int device) {
  if (bytes == 0) return;
  const std::size_t count = std::min<std::size_t>(bytes, 64 << 10);
  std::byte* first = bytes_at(workspace, bytes, device);
  for (std::byte* part : {first, first + bytes - count}) std::memset(part, 0xFF, count);
}

void round_to_tf32(std::span<float> values) {
  for (float& value : values) {
    if (std::isfinite(value)) value = std::bit_cast<float>((std::bit_cast<std::uint32_t>(value) + 0x1000U) & ~0x1FFFU);
  }
}

}  // namespace spool::simulator
