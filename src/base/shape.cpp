#include "spool/shape.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ostream>

#include "spool/error.h"

namespace spool {

void IntList::insert(int index, std::int64_t value) {
  push_back(value);
  for (int position = size() - 1; position > index; --position) std::swap(values_[position], values_[position - 1]);
}

void IntList::erase(int index) {
  std::copy(begin() + index + 1, end(), begin() + index);
  values_[--size_] = 0;
}

void IntList::throw_too_many_axes() { throw Error(fmt::format("shape: a tensor has at most {} axes", kMaxRank)); }

std::string to_string(const IntList& list) { return fmt::format("[{}]", fmt::join(list.begin(), list.end(), ", ")); }

std::ostream& operator<<(std::ostream& stream, const IntList& list) { return stream << to_string(list); }

}  // namespace spool
