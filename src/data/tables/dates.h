#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string_view>

namespace spool::data {

/// A date and a time as they were written.
struct WrittenDate {
  int year = 0;
  unsigned month = 1;
  unsigned day = 1;
  bool may_swap = false;         ///< As in 01/02/2024, which was read with the month first.
  std::int64_t seconds = 0;      ///< Since that day's start in UTC.
  std::int64_t nanoseconds = 0;  ///< Beyond those.
  bool has_zone = false;

  /// Since the start of 1970. Nothing if the calendar has no such day.
  std::optional<std::chrono::seconds> since_1970(bool day_first) const;
};

/// Reads 2024-01-31, 2024/01/31, 2024-01, 20240131, 31.01.2024, 31/01/2024, 1/31/2024, 31 Jan 2024, January 31, 2024
/// and the like. A time may follow, as 14:30, 2:30:15 PM or 14:30:15.25+01:00.
std::optional<WrittenDate> parse_date(std::string_view cell);

}  // namespace spool::data
