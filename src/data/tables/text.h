#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>

namespace spool::data {

constexpr bool is_digit(char each) { return each >= '0' && each <= '9'; }

/// Removes `start` from the text, if it is there.
constexpr bool skip(std::string_view& text, std::string_view start) {
  const bool is_there = text.starts_with(start);
  if (is_there) text.remove_prefix(start.size());
  return is_there;
}

/// Removes the digits that the text starts with, and gives them.
constexpr std::string_view take_digits(std::string_view& text) {
  const std::string_view digits = text.substr(0, std::find_if_not(text.begin(), text.end(), is_digit) - text.begin());
  text.remove_prefix(digits.size());
  return digits;
}

/// Whether the text is this word of lower-case ASCII, in any case.
constexpr bool is_word(std::string_view text, std::string_view word) {
  return std::ranges::equal(text, word, {},
                            [](char each) { return each >= 'A' && each <= 'Z' ? each - 'A' + 'a' : +each; });
}

/// In Unicode's composed form (NFC). Nothing if it is not UTF-8.
std::optional<std::string> composed(std::string_view text);

/// The same for all cases and widths of its letters (NFKC_Casefold). What is not UTF-8 stays as it is.
std::string folded(std::string_view text);

}  // namespace spool::data
