#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "spool/data/table.h"
#include "src/base/error.h"
#include "src/data/tables/numbers.h"
#include "src/data/tables/rows.h"

namespace spool::data::detail {

/// The text of a table's cells, row after row, and where it came from. A row that ends early takes no more room.
class Cells {
 public:
  Cells(std::string_view op, std::filesystem::path path, CsvOptions options, std::optional<char> decimal);

  const CsvOptions& options() const { return options_; }

  void set_names(std::vector<std::string> names);
  const std::vector<std::string>& names() const { return names_; }
  /// The columns with this name, or else with it in another case.
  std::vector<std::size_t> matches(std::string_view name) const;
  /// Throws unless there is just one.
  std::size_t column(std::string_view name) const;

  /// Makes room for so many rows of so many cells in all, without touching it.
  void reserve(std::size_t rows, std::size_t cells, std::size_t bytes);
  /// Appends the cells at these ascending positions.
  void add_row(const Row& row, std::span<const std::size_t> positions);
  void drop_last_row();
  /// Keeps the columns at these ascending positions. The others must be empty.
  void keep_columns(std::span<const std::size_t> positions);

  std::int64_t size() const { return std::ssize(numbers_); }
  std::int64_t number_of(std::int64_t row) const { return numbers_[row]; }
  std::size_t width_of(std::int64_t row) const { return starts_[row + 1] - starts_[row]; }

  std::string_view at(std::int64_t row, std::size_t column) const {
    if (column >= width_of(row)) return {};
    const std::size_t cell = starts_[row] + column;
    return {text_.data() + bounds_[cell], text_.data() + bounds_[cell + 1]};
  }

  bool is_missing(std::string_view cell) const {
    return cell.empty() ||
           (starts_na_value_[static_cast<unsigned char>(cell[0])] && std::ranges::count(options_.na_values, cell) > 0);
  }

  /// In Unicode's composed form. Throws if it is not UTF-8.
  std::string text_at(std::int64_t row, std::size_t column) const;

  /// As the options say, or else the column's own numbers show, or else the rest of the file.
  Notation notation_of(std::size_t column) const;

  template <class... Arguments>
  [[noreturn]] void refuse(fmt::format_string<Arguments...> cause, Arguments&&... arguments) const {
    fail(op_, "{}: {}", path_.string(), fmt::format(cause, std::forward<Arguments>(arguments)...));
  }

  /// `cause` goes on a sentence that starts with the cell.
  [[noreturn]] void refuse_cell(std::int64_t row, std::size_t column, std::string_view cause) const;
  [[noreturn]] void refuse_missing(std::int64_t row, std::size_t column) const;

 private:
  std::string_view op_;
  std::filesystem::path path_;
  CsvOptions options_;
  std::optional<char> decimal_;
  std::array<bool, 256> starts_na_value_{};  ///< By the first byte, which rules out nearly all cells.
  std::vector<std::string> names_;
  std::unordered_map<std::string, std::vector<std::size_t>> by_folded_name_;
  std::string text_;
  std::vector<std::size_t> bounds_{0};  ///< Where in the text each cell starts, and the last ends.
  std::vector<std::size_t> starts_{0};  ///< The same for the rows, among the cells.
  std::vector<std::int64_t> numbers_;   ///< Of the rows in the file.
};

/// The start of a cell, in quotes and with control characters escaped, for a message.
std::string shown(std::string_view cell);

}  // namespace spool::data::detail
