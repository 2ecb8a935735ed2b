#include "src/data/tables/dates.h"

#include <array>

#include "src/data/tables/text.h"

namespace spool::data {
namespace {

constexpr std::array<std::string_view, 12> kMonths{"january",   "february", "march",    "april",
                                                   "may",       "june",     "july",     "august",
                                                   "september", "october",  "november", "december"};

/// Of at most nine digits.
int value_of(std::string_view digits) {
  int value = 0;
  for (const char digit : digits) value = 10 * value + (digit - '0');
  return value;
}

std::string_view take_letters(std::string_view& text) {
  const auto is_letter = [](char each) { return (each >= 'a' && each <= 'z') || (each >= 'A' && each <= 'Z'); };
  const std::string_view letters = text.substr(0, std::ranges::find_if_not(text, is_letter) - text.begin());
  text.remove_prefix(letters.size());
  return letters;
}

/// A year, a month or a day.
struct Part {
  static Part take(std::string_view& text) {
    const std::string_view digits = take_digits(text);
    if (!digits.empty()) return {digits.size() <= 8 ? value_of(digits) : 0, digits.size()};
    const std::string_view name = take_letters(text);
    for (int month = 0; month < 12 && name.size() >= 3; ++month) {
      if (is_word(name, kMonths[month].substr(0, name.size()))) return {month + 1, 0, true};
    }
    return {};
  }

  bool is_year() const { return digits == 4; }
  bool is_short() const { return digits == 1 || digits == 2; }

  int value = 0;
  std::size_t digits = 0;
  bool is_name = false;
};

std::optional<WrittenDate> take_day(std::string_view& text) {
  const auto is_gap = [](char each) { return each == '-' || each == '/' || each == '.' || each == ',' || each == ' '; };
  const auto take_gap = [&] {
    const std::string_view gap = text.substr(0, std::ranges::find_if_not(text, is_gap) - text.begin());
    text.remove_prefix(gap.size());
    return gap;
  };
  const auto date = [](int year, unsigned month, unsigned day, bool may_swap = false) {
    return WrittenDate{year, month, day, may_swap};
  };
  const Part first = Part::take(text);
  if (first.digits == 8) return date(first.value / 10000, first.value / 100 % 100, first.value % 100);
  const std::string_view gap = take_gap();
  const Part second = Part::take(text);
  if (text.empty() && first.is_year() && second.digits == 2 && gap == "-") return date(first.value, second.value, 1);
  if (text.empty() && first.is_name && second.is_year()) return date(second.value, first.value, 1);
  const bool has_one_mark = take_gap() == gap && (gap == "-" || gap == "/" || gap == ".");
  const Part third = Part::take(text);
  if (first.is_year() && third.is_short() && (second.is_name || (second.is_short() && has_one_mark)))
    return date(first.value, second.value, third.value);
  if (!third.is_year()) return std::nullopt;
  if (first.is_name && second.is_short()) return date(third.value, first.value, second.value);
  if (first.is_short() && second.is_name) return date(third.value, second.value, first.value);
  if (!first.is_short() || !second.is_short() || !has_one_mark) return std::nullopt;
  // Those who write points put the day first.
  return gap == "." ? date(third.value, second.value, first.value) : date(third.value, first.value, second.value, true);
}

/// Hours and minutes east of UTC, as Z, UTC, +01, +0100 or +01:00.
bool take_zone(std::string_view& text, WrittenDate& date) {
  const bool is_named = skip(text, "Z") || skip(text, "UTC") || skip(text, "GMT");
  const int sign = skip(text, "+") ? 1 : skip(text, "-") ? -1 : 0;
  date.has_zone = is_named || sign != 0;
  if (sign == 0) return true;
  const std::string_view digits = take_digits(text);
  if (digits.size() != 2 && digits.size() != 4) return false;
  const std::string_view minutes = digits.size() == 2 && skip(text, ":") ? take_digits(text) : digits.substr(2);
  const int hours = value_of(digits.substr(0, 2));
  if ((!minutes.empty() && minutes.size() != 2) || hours > 23 || value_of(minutes) > 59) return false;
  date.seconds -= sign * 60 * (60 * hours + value_of(minutes));
  return true;
}

bool take_time(std::string_view& text, WrittenDate& date) {
  const std::string_view hours = take_digits(text);
  if (hours.empty() || hours.size() > 2 || !skip(text, ":")) return false;
  const std::string_view minutes = take_digits(text);
  const bool has_seconds = skip(text, ":");
  const std::string_view seconds = has_seconds ? take_digits(text) : "00";
  const std::string_view fraction = has_seconds && (skip(text, ".") || skip(text, ",")) ? take_digits(text) : "";
  if (minutes.size() != 2 || seconds.size() != 2 || fraction.size() > 9) return false;
  date.nanoseconds = value_of(fraction);
  for (std::size_t digits = fraction.size(); digits < 9; ++digits) date.nanoseconds *= 10;

  int hour = value_of(hours);
  if (!skip(text, " ")) skip(text, "\xE2\x80\xAF");  // A narrow no-break space.
  const bool is_afternoon = skip(text, "PM") || skip(text, "pm");
  if (is_afternoon || skip(text, "AM") || skip(text, "am")) {
    if (hour < 1 || hour > 12) return false;
    hour = hour % 12 + (is_afternoon ? 12 : 0);
    skip(text, " ");
  }
  date.seconds = 60 * (60 * hour + value_of(minutes)) + value_of(seconds);
  return hour < 24 && value_of(minutes) < 60 && value_of(seconds) < 60 && take_zone(text, date);
}

}  // namespace

std::optional<std::chrono::seconds> WrittenDate::since_1970(bool day_first) const {
  const bool swaps = may_swap && day_first;
  const auto date =
      std::chrono::year(year) / std::chrono::month(swaps ? day : month) / std::chrono::day(swaps ? month : day);
  if (!date.ok()) return std::nullopt;
  return std::chrono::sys_days(date).time_since_epoch() + std::chrono::seconds(seconds);
}

std::optional<WrittenDate> parse_date(std::string_view cell) {
  std::optional<WrittenDate> date = take_day(cell);
  if (date && (skip(cell, "T") || skip(cell, " ") || skip(cell, ", ")) && !take_time(cell, *date)) return std::nullopt;
  return cell.empty() ? date : std::nullopt;
}

}  // namespace spool::data
