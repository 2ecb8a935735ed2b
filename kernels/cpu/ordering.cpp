#include <algorithm>
#include <numeric>
#include <vector>

#include "kernels/common/sort_key.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/threads.h"

// Kernels that depend on the order of elements along an axis: running sums, and sorting.

namespace spool::cpu {
namespace {

/// The views are dense, and [outer, length, inner].
template <class T>
void cumsum_as(const View& input, const View& output) {
  using Total = std::conditional_t<std::is_integral_v<T>, T, double>;
  constexpr int64_t kColumns = 256;
  const int64_t length = input.shape[1];
  const int64_t inner = input.shape[2];
  const int64_t blocks = ceil_div(inner, kColumns);
  parallel_for(input.shape[0] * blocks, 4 * length * std::min(inner, kColumns), [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t first = task % blocks * kColumns;
      const T* from = input.as<T>() + task / blocks * length * inner + first;
      T* to = output.as<T>() + (from - input.as<T>());
      if (inner == 1) {
        std::inclusive_scan(from, from + length, to, std::plus<Total>(), Total{0});
        continue;
      }
      std::array<Total, kColumns> totals{};
      const int64_t columns = std::min(kColumns, inner - first);
      for (int64_t step = 0; step < length; ++step, from += inner, to += inner) {
        for (int64_t column = 0; column < columns; ++column) to[column] = totals[column] += from[column];
      }
    }
  });
}

struct Ranked {
  unsigned long long key;
  int64_t position;

  bool operator<(const Ranked& other) const {
    return key < other.key || (key == other.key && position < other.position);
  }
};

void radix_sort(std::vector<Ranked>& items, std::vector<Ranked>& spare, int key_bytes) {
  spare.resize(items.size());
  for (int shift = 0; shift < 8 * key_bytes; shift += 8) {
    std::array<std::size_t, 256> starts{};
    for (const Ranked& item : items) ++starts[item.key >> shift & 255];
    if (starts[items[0].key >> shift & 255] == items.size()) continue;
    std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), std::size_t{0});
    for (const Ranked& item : items) spare[starts[item.key >> shift & 255]++] = item;
    items.swap(spare);
  }
}

template <class T>
void sort_as(const View& keys, bool descending, const View& order) {
  constexpr int64_t kShortestForRadix = 64;
  const int64_t length = keys.shape[1];
  const int64_t wanted = order.shape[1];
  parallel_for(keys.shape[0], 32 * length, [&](int64_t begin, int64_t end) {
    std::vector<Ranked> items(length);
    std::vector<Ranked> spare;
    for (int64_t row = begin; row < end; ++row) {
      const T* values = keys.as<T>() + row * length;
      for (int64_t index = 0; index < length; ++index) items[index] = {sort_key(values[index], descending), index};
      if (wanted * 16 <= length) {
        std::partial_sort(items.begin(), items.begin() + wanted, items.end());
      } else if (length >= kShortestForRadix) {
        radix_sort(items, spare, sizeof(T));
      } else {
        std::sort(items.begin(), items.end());
      }
      for (int64_t index = 0; index < wanted; ++index)
        order.as<int64_t>()[row * wanted + index] = items[index].position;
    }
  });
}

}  // namespace

void run(const ir::Scan& scan, Runner& /*runner*/) {
  const auto& [input, output] = scan;
  if (input.dtype == DType::i64) return cumsum_as<int64_t>(input, output);
  (input.dtype == DType::f32 ? cumsum_as<float> : cumsum_as<double>)(input, output);
}

void run(const ir::Sort& sort, Runner& /*runner*/) {
  const auto& [keys, descending, order] = sort;
  if (keys.dtype == DType::i64) return sort_as<int64_t>(keys, descending, order);
  (keys.dtype == DType::f32 ? sort_as<float> : sort_as<double>)(keys, descending, order);
}

}  // namespace spool::cpu
