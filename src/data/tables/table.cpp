#include "spool/data/table.h"

#include <array>
#include <cmath>

#include "spool/ops/creation.h"
#include "src/data/tables/cells.h"
#include "src/data/tables/dates.h"
#include "src/tensor/tensor_impl.h"

namespace spool::data {
namespace {

using detail::Cells;
using std::chrono::nanoseconds;
using std::chrono::seconds;

/// The least size that rounds to infinity.
double overflow_of(DType dtype) {
  if (dtype == DType::f16) return 0x1.ffep15;
  if (dtype == DType::bf16) return 0x1.ffp127;
  return dtype == DType::f32 ? 0x1.ffffffp127 : INFINITY;
}

bool holds(DType dtype, int64_t value) {
  if (dtype == DType::boolean || dtype == DType::u8) return value >= 0 && value <= (dtype == DType::u8 ? 255 : 1);
  const int64_t sign = value >> (8 * size_of(dtype) - 1);
  return sign == 0 || sign == -1;
}

/// Parses the columns into elements of type T, on their way to `dtype`.
template <class T>
Tensor parse_columns(const Cells& cells, const std::vector<std::size_t>& columns, DType dtype,
                     const std::optional<Number>& fill) {
  std::vector<Notation> notations;
  for (const std::size_t column : columns) notations.push_back(cells.notation_of(column));
  const double overflow = overflow_of(dtype);
  const auto parse = [&](int64_t row, std::size_t column, const Notation& notation) {
    const std::string_view cell = cells.at(row, column);
    if (cells.is_missing(cell)) {
      if (!fill) cells.refuse_missing(row, column);
      return fill->as<T>();
    }
    if constexpr (std::integral<T>) {
      const std::optional<int64_t> value = parse_integer(cell, notation);
      if (!value) cells.refuse_cell(row, column, why_not_a_number(cell, notation));
      if (holds(dtype, *value)) return *value;
    } else {
      double value = 0;
      if (!parse_plain_real(cell, notation, value)) value = parse_real(cell, notation).value_or(NAN);
      if (std::abs(value) < overflow) return static_cast<T>(value);
      if (std::isnan(value)) cells.refuse_cell(row, column, why_not_a_number(cell, notation));
    }
    cells.refuse_cell(row, column, fmt::format("is out of range for {}", dtype));
  };
  const Tensor result = blank("Table", {cells.size(), std::ssize(columns)}, dtype_of<T>(), Device::cpu());
  T* element = view_of(result).as<T>();
  for (int64_t row = 0; row < cells.size(); ++row) {
    for (std::size_t index = 0; index < columns.size(); ++index)
      *element++ = parse(row, columns[index], notations[index]);
  }
  return result.to(dtype);
}

void require_fitting_fill(const Number& fill, DType dtype) {
  const auto real = fill.as<double>();
  const bool is_whole = !is_floating(fill.dtype()) || (real == std::trunc(real) && std::abs(real) < 0x1p63);
  const bool fits = is_floating(dtype) ? !std::isfinite(real) || std::abs(real) < overflow_of(dtype)
                                       : is_whole && holds(dtype, fill.as<int64_t>());
  if (!fits) fail("Table", "{} cannot hold the fill {}", dtype, real);
}

ColumnType type_of(std::string_view cell, const Notation& notation) {
  if (parse_boolean(cell)) return ColumnType::boolean;
  if (parse_integer(cell, notation)) return ColumnType::integer;
  if (parse_real(cell, notation)) return ColumnType::real;
  if (parse_date(cell)) return ColumnType::date;
  return looks_like_number(cell) ? ColumnType::real : ColumnType::text;
}

/// Whether the day comes first in the dates of a column that could be read either way.
bool has_day_first(const Cells& cells, std::size_t column) {
  std::optional<int64_t> doubtful;
  for (int64_t row = 0; row < cells.size(); ++row) {
    const std::optional<WrittenDate> date = parse_date(cells.at(row, column));
    if (!date || !date->may_swap) continue;
    if (date->month > 12 || date->day > 12) return date->month > 12;
    if (date->month != date->day && !doubtful) doubtful = row;
  }
  if (doubtful)
    cells.refuse_cell(
        *doubtful, column,
        "is ambiguous: no date in the column shows whether the day or the month comes first; give .day_first");
  return false;
}

std::string_view why_not_a_date(std::string_view cell) {
  if (parse_real(cell, {}))
    return "is a number, and not a date; a spreadsheet saves a date so if its cell is not formatted as one";
  return "is not a date with a year of four digits, such as 2024-01-31, 31 Jan 2024 or 31/01/2024 14:30";
}

int64_t count_units(const Cells& cells, int64_t row, std::size_t column, seconds whole, nanoseconds rest,
                    nanoseconds unit) {
  const bool is_part_of_second = unit < seconds(1);
  const seconds long_unit = std::chrono::duration_cast<seconds>(unit);
  if (rest % unit != nanoseconds(0) || (!is_part_of_second && whole % long_unit != seconds(0)))
    cells.refuse_cell(row, column, "lies between two units of time; give a smaller .unit");
  if (!is_part_of_second) return whole / long_unit;
  int64_t count = 0;
  if (__builtin_mul_overflow(whole.count(), seconds(1) / unit, &count) ||
      __builtin_add_overflow(count, rest / unit, &count))
    cells.refuse_cell(row, column, "is too far from 1970 for i64; give a larger .unit");
  return count;
}

}  // namespace

int64_t Table::size() const { return cells_->size(); }

const std::vector<std::string>& Table::columns() const { return cells_->names(); }

bool Table::contains(std::string_view column) const { return !cells_->matches(column).empty(); }

ColumnType Table::type(std::string_view column) const {
  const std::size_t position = cells_->column(column);
  const Notation notation = cells_->notation_of(position);
  std::array<int64_t, 5> counts{};
  const auto count = [&](ColumnType type) -> int64_t& { return counts[static_cast<int>(type)]; };
  for (int64_t row = 0; row < size(); ++row) {
    if (const std::string_view cell = cells_->at(row, position); !cells_->is_missing(cell))
      ++count(type_of(cell, notation));
  }
  if (count(ColumnType::real) > 0) count(ColumnType::real) += std::exchange(count(ColumnType::integer), 0);
  const auto most = std::ranges::max_element(counts);
  // A column without values is one of reals, as in pandas.
  return *most == 0 ? ColumnType::real : static_cast<ColumnType>(most - counts.begin());
}

Tensor Table::missing(std::string_view column) const {
  const std::size_t position = cells_->column(column);
  std::vector<bool> flags(size());
  for (int64_t row = 0; row < size(); ++row) flags[row] = cells_->is_missing(cells_->at(row, position));
  return tensor(flags);
}

Tensor Table::numbers(const std::vector<std::string>& columns, const NumberOptions& options) const {
  const DType dtype = options.dtype.value_or(cells_->options().dtype);
  if (options.fill) require_fitting_fill(*options.fill, dtype);
  std::vector<std::size_t> positions;
  for (const std::string& column : columns) positions.push_back(cells_->column(column));
  if (dtype == DType::f32) return parse_columns<float>(*cells_, positions, dtype, options.fill);
  return (is_floating(dtype) ? parse_columns<double> : parse_columns<int64_t>)(*cells_, positions, dtype, options.fill);
}

Tensor Table::integers(std::string_view column, const IntegerOptions& options) const {
  return numbers({std::string(column)}, {options.fill, DType::i64}).squeeze(1);
}

Tensor Table::dates(std::string_view column, const DateOptions& options) const {
  const nanoseconds unit = options.unit;
  if (unit <= nanoseconds(0) || (unit < seconds(1) ? seconds(1) % unit : unit % seconds(1)) != nanoseconds(0))
    fail("Table", "a unit of {} nanoseconds is neither whole seconds nor a part of one", unit.count());
  const Cells& cells = *cells_;
  const std::size_t position = cells.column(column);
  std::optional<bool> day_first = options.day_first;
  std::optional<bool> has_zones;
  std::vector<int64_t> counts(size(), options.fill.value_or(0));
  for (int64_t row = 0; row < size(); ++row) {
    const std::string_view cell = cells.at(row, position);
    if (cells.is_missing(cell)) {
      if (!options.fill) cells.refuse_missing(row, position);
      continue;
    }
    const std::optional<WrittenDate> date = parse_date(cell);
    if (!date) cells.refuse_cell(row, position, why_not_a_date(cell));
    if (date->may_swap && !day_first) day_first = has_day_first(cells, position);
    const std::optional<seconds> whole = date->since_1970(day_first.value_or(false));
    if (!whole) {
      cells.refuse_cell(row, position,
                        fmt::format("is not a day of the calendar{}", !date->may_swap ? ""
                                                                      : *day_first    ? ", with the day first"
                                                                                      : ", with the month first"));
    }
    if (std::exchange(has_zones, date->has_zone) == !date->has_zone)
      cells.refuse_cell(row, position, "cannot be compared with the dates above it, since only some have a time zone");
    counts[row] = count_units(cells, row, position, *whole, nanoseconds(date->nanoseconds), unit);
  }
  return tensor(counts);
}

std::vector<std::string> Table::text(std::string_view column) const {
  const std::size_t position = cells_->column(column);
  std::vector<std::string> texts(size());
  for (int64_t row = 0; row < size(); ++row) texts[row] = cells_->text_at(row, position);
  return texts;
}

}  // namespace spool::data
