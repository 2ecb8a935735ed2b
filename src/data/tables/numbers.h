#pragma once

#include <charconv>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace spool::data {

/// How a column writes its numbers.
struct Notation {
  char decimal = '.';
  std::optional<char> thousands = std::nullopt;
  /// False if nothing shows whether the decimal mark of "1.234" is not one that separates thousands.
  bool is_certain = true;
};

/// "true" and "false", in any case.
std::optional<bool> parse_boolean(std::string_view cell);

/// Sets `value` if the cell is a finite number in the usual notation. It is the quick part of `parse_real`.
inline bool parse_plain_real(std::string_view cell, const Notation& notation, double& value) {
  if (notation.decimal != '.' || !notation.is_certain) return false;
  const auto [end, error] = std::from_chars(cell.data(), cell.data() + cell.size(), value);
  return error == std::errc() && end == cell.data() + cell.size() && std::isfinite(value);
}

/// A finite number, or a boolean.
std::optional<double> parse_real(std::string_view cell, const Notation& notation);

/// The same for a whole number, exactly. It may be written as "12.0" or "1.2e1".
std::optional<std::int64_t> parse_integer(std::string_view cell, const Notation& notation);

/// Why a cell could not be parsed, and what to do. It goes on a sentence that starts with the cell.
std::string why_not_a_number(std::string_view cell, const Notation& notation);

/// The point or the comma, if the cell is a number in which that cannot separate thousands.
std::optional<char> decimal_mark_in(std::string_view cell, std::optional<char> thousands = std::nullopt);

/// Whether it is meant as a number in any notation, also with a currency or a percent sign.
bool looks_like_number(std::string_view cell);

}  // namespace spool::data
