#include "src/data/tables/numbers.h"

#include <fmt/format.h>

#include <charconv>

#include "src/data/tables/text.h"

namespace spool::data {
namespace {

constexpr std::string_view kMinusSign = "\xE2\x88\x92";

/// Removes a sign, and tells whether it is a minus.
bool take_sign(std::string_view& text) { return !skip(text, "+") && (skip(text, "-") || skip(text, kMinusSign)); }

bool skip_separator(std::string_view& text, char separator) {
  if (skip(text, {&separator, 1})) return true;
  if (separator == '\'') return skip(text, "\xE2\x80\x99");
  return separator == ' ' && (skip(text, "\xC2\xA0") || skip(text, "\xE2\x80\xAF"));
}

/// Whether it reads as "1,234" does, with this mark.
bool may_be_thousands(std::string_view digits, char mark) {
  const std::string_view first = take_digits(digits);
  return !first.empty() && first.size() <= 3 && first[0] != '0' && skip(digits, {&mark, 1}) &&
         take_digits(digits).size() == 3 && digits.empty();
}

/// A number without its sign, as `from_chars` takes it. Empty if it is not in that notation. It may lie in `buffer`.
std::string_view plain_form(std::string_view text, const Notation& notation, std::string& buffer) {
  if (text.empty() || (!is_digit(text[0]) && text[0] != notation.decimal)) return {};
  if (!notation.is_certain && may_be_thousands(text, notation.decimal)) return {};
  if (notation.decimal == '.' && !notation.thousands) return text;
  buffer = take_digits(text);
  const bool may_have_groups = notation.thousands && !buffer.empty() && buffer.size() <= 3 && buffer[0] != '0';
  std::size_t last_group = 3;
  // Groups of two before the last are India's.
  while (may_have_groups && skip_separator(text, *notation.thousands)) {
    const std::string_view group = take_digits(text);
    last_group = group.size();
    if (last_group != 2 && last_group != 3) return {};
    buffer += group;
  }
  if (skip(text, {&notation.decimal, 1})) buffer += '.';
  if (last_group != 3 || text.find('.') != std::string_view::npos) return {};
  return buffer += text;
}

template <class T>
std::optional<T> whole_text_as(std::string_view text) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

/// The value of a plain form with a point or an exponent, from its digits, since a double would round it.
std::optional<std::uint64_t> shifted_digits(std::string_view plain) {
  constexpr std::size_t kLongestInSpreadsheets = 11;
  constexpr int kMostDigits = 20;
  if (!whole_text_as<double>(plain)) return std::nullopt;
  std::string digits(take_digits(plain));
  const std::string_view fraction = skip(plain, ".") ? take_digits(plain) : "";
  digits += fraction;
  if (skip(plain, "e") || skip(plain, "E")) skip(plain, "+");
  const std::optional<int> exponent = plain.empty() ? 0 : whole_text_as<int>(plain);
  if (!exponent || *exponent > kMostDigits) return std::nullopt;
  std::int64_t shift = *exponent - std::ssize(fraction);
  for (; shift < 0 && digits.ends_with('0'); ++shift) digits.pop_back();
  if (digits.empty()) return 0;
  // A spreadsheet saves a long ID as 1.23457E+15, and its other digits are lost.
  if (shift < 0 || (shift > 0 && digits.size() + shift > kLongestInSpreadsheets)) return std::nullopt;
  return whole_text_as<std::uint64_t>(digits.append(shift, '0'));
}

}  // namespace

std::optional<bool> parse_boolean(std::string_view cell) {
  if (is_word(cell, "true")) return true;
  return is_word(cell, "false") ? std::optional(false) : std::nullopt;
}

std::optional<double> parse_real(std::string_view cell, const Notation& notation) {
  std::string buffer;
  std::string_view digits = cell;
  const bool is_negative = take_sign(digits);
  if (const auto value = whole_text_as<double>(plain_form(digits, notation, buffer)))
    return is_negative ? -*value : *value;
  return parse_boolean(cell);
}

std::optional<std::int64_t> parse_integer(std::string_view cell, const Notation& notation) {
  std::string buffer;
  std::string_view digits = cell;
  const bool is_negative = take_sign(digits);
  const std::string_view plain = plain_form(digits, notation, buffer);
  std::optional<std::uint64_t> size = whole_text_as<std::uint64_t>(plain);
  if (!size) size = shifted_digits(plain);
  if (!size) return parse_boolean(cell);
  if (*size > std::uint64_t{INT64_MAX} + (is_negative ? 1 : 0)) return std::nullopt;
  return static_cast<std::int64_t>(is_negative ? 0 - *size : *size);
}

std::string why_not_a_number(std::string_view cell, const Notation& notation) {
  if (parse_real(cell, notation)) {
    return cell.find_first_of("eE") == std::string_view::npos
               ? "is not a whole number that the dtype holds"
               : "is not a whole number with all its digits; a spreadsheet may have rounded it";
  }
  std::string_view digits = cell;
  take_sign(digits);
  for (const char mark : {',', '.'}) {
    if (may_be_thousands(digits, mark) && (!notation.is_certain || mark != notation.decimal))
      return fmt::format(
          "is ambiguous: its '{0}' may separate thousands or decimals; give .thousands = '{0}' or .decimal = '{0}'",
          mark);
  }
  for (const char decimal : {notation.decimal, '.', ','}) {
    if (parse_real(cell, {decimal}))
      return fmt::format(
          "has the decimal mark '{}', where '{}' is expected; if the whole column has it, give it as .decimal", decimal,
          notation.decimal);
    for (const char thousands : {',', '.', ' ', '\''}) {
      if (thousands != decimal && parse_real(cell, {decimal, thousands}))
        return fmt::format("has \"{0}\" between its thousands; give .thousands = '{1}{0}'", thousands,
                           thousands == '\'' ? "\\" : "");
    }
  }
  double ignored = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), ignored);
  if (is_word(digits, "inf") || is_word(digits, "infinity") ||
      (error == std::errc::result_out_of_range && end == digits.data() + digits.size()))
    return "is not within the range of finite numbers";
  if (parse_real(folded(cell), notation)) return "has full-width digits or hidden characters; write it in ASCII";
  if (cell.starts_with('#')) return "is a spreadsheet's error; if it stands for a missing value, add it to .na_values";
  if (looks_like_number(cell))
    return "is not a plain number: only a sign in front, digits, a decimal mark and an exponent are read";
  return "is not a number; if it stands for a missing value, add it to .na_values";
}

std::optional<char> decimal_mark_in(std::string_view cell, std::optional<char> thousands) {
  const auto mark = std::ranges::find_if(cell, [](char each) { return each == '.' || each == ','; });
  if (mark == cell.end()) return std::nullopt;
  return parse_real(cell, {.decimal = *mark, .thousands = thousands, .is_certain = false}) ? std::optional(*mark)
                                                                                           : std::nullopt;
}

bool looks_like_number(std::string_view cell) {
  const auto skip_any = [&](std::initializer_list<std::string_view> marks) {
    while (std::ranges::any_of(marks, [&](std::string_view mark) { return skip(cell, mark); })) continue;
  };
  if (parse_real(cell, {}) || parse_real(cell, {','})) return !parse_boolean(cell);
  skip_any({"+", "-", kMinusSign, "(", "$", "€", "£", "¥", " "});
  if (take_digits(cell).empty()) return false;
  while (!cell.empty()) {
    if (!std::ranges::any_of(std::string_view(",. '"), [&](char each) { return skip_separator(cell, each); })) break;
    if (take_digits(cell).empty()) break;
  }
  skip_any({"-", ")", "%", "$", "€", "£", "¥"});
  return cell.empty();
}

}  // namespace spool::data
