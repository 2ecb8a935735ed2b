#pragma once

#include <algorithm>
#include <cstdint>
#include <forward_list>
#include <string>
#include <string_view>
#include <vector>

namespace spool::data {

/// The cells of a row, without their quotes and the spaces around them.
struct Row {
  std::int64_t number = 0;  ///< As a spreadsheet numbers it.
  std::vector<std::string_view> cells;
  bool has_quotes = false;
  bool has_open_quote = false;               ///< One that is never closed, and so took the rest of the text.
  std::forward_list<std::string> unescaped;  ///< Holds the cells that are not a stretch of the text.

  bool is_blank() const { return std::ranges::all_of(cells, &std::string_view::empty); }
  /// Empty past the end.
  std::string_view operator[](std::size_t position) const { return position < cells.size() ? cells[position] : ""; }
};

/// Cuts CSV text into rows.
class RowReader {
 public:
  RowReader(std::string_view text, char delimiter, std::int64_t rows_before)
      : at_(text.data()), end_(text.data() + text.size()), delimiter_(delimiter), number_(rows_before) {}

  /// False at the end.
  bool read(Row& row);

 private:
  bool skip(char wanted);
  std::string_view take_to_delimiter();
  std::string_view take_quoted(Row& row);

  const char* at_;
  const char* end_;
  char delimiter_;
  std::int64_t number_;
};

}  // namespace spool::data
