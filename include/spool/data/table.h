#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "spool/state.h"

// Tables from CSV files. Tensors are on the CPU. An error names the file, the row as a spreadsheet numbers it, the
// column and the cause.

#pragma GCC visibility push(default)
namespace spool::data {

/// What becomes of a row that is labelled "Total" or the like, or of a last row that holds the sums of its columns.
enum class Totals : std::uint8_t { refuse, drop, keep };

/// What is not given is found from the file. Where the file leaves it open, the error names the option to give.
struct CsvOptions {
  std::optional<char> delimiter = std::nullopt;  ///< A comma, a semicolon, a tab and a bar are found.
  std::optional<char> decimal = std::nullopt;
  DType dtype = DType::f32;                      ///< Of the numbers, unless `Table::numbers` is given another.
  std::optional<char> thousands = std::nullopt;  ///< It is never assumed. A space stands for no-break spaces too.
  std::optional<std::int64_t> header_row = std::nullopt;  ///< Counted from 1. The rows above it are left out.
  std::vector<std::string> names = {};                    ///< For the columns of a file that has no header.
  std::optional<std::int64_t> skip_rows = std::nullopt;   ///< Rows below the header to leave out, such as units.
  std::int64_t skip_footer = 0;                           ///< Rows at the end to leave out, such as notes.
  Totals totals = Totals::refuse;
  /// What stands for a missing value, beside an empty cell.
  std::vector<std::string> na_values = {"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"};
};

/// What becomes of names that differ only in case, in the width of their letters, or by a "." or ".0" at the end.
enum class Spellings : std::uint8_t { refuse, merge, keep };

/// The names that a column of text can hold. A name's position is its code. It can be a part of a checkpoint.
class Categories {
 public:
  Categories() = default;
  /// Throws if a name is given twice. Unless `spellings` is `keep`, another spelling counts as the same name.
  explicit Categories(const std::vector<std::string>& names, Spellings spellings = Spellings::merge);

  std::int64_t size() const { return std::ssize(names_); }
  const std::vector<std::string>& names() const { return names_; }
  /// Nothing if the name is not among them.
  std::optional<std::int64_t> code(std::string_view name) const;

  StateDict state_dict() const;
  void load_state_dict(const StateDict& state);

 private:
  std::string key_of(std::string_view name) const;

  std::vector<std::string> names_;
  std::unordered_map<std::string, std::int64_t> codes_;
  bool keeps_spellings_ = false;
};

enum class ColumnType : std::uint8_t { boolean, integer, real, date, text };

// Each `fill` takes the place of missing cells. Without one, a missing cell throws.

struct NumberOptions {
  std::optional<Number> fill = std::nullopt;  ///< It may be NaN, for a floating-point dtype.
  std::optional<DType> dtype = std::nullopt;
};

struct IntegerOptions {
  std::optional<std::int64_t> fill = std::nullopt;
};

struct DateOptions {
  std::optional<std::int64_t> fill = std::nullopt;
  /// A part of a second, or whole seconds, such as `std::chrono::days(1)`. A time between two units throws.
  std::chrono::nanoseconds unit = std::chrono::seconds(1);
  /// How to read 01/02/2024. By default the column must have a date that shows it, such as 31/01/2024.
  std::optional<bool> day_first = std::nullopt;
};

struct CategoryOptions {
  Spellings spellings = Spellings::refuse;  ///< Merged names take their most frequent spelling.
};

struct CodeOptions {
  std::optional<std::int64_t> fill = std::nullopt;
  std::optional<std::int64_t> unknown = std::nullopt;  ///< For a name that is not a category, which otherwise throws.
};

namespace detail {
class Cells;
}

/// Named columns of cells, which stay text until a column is asked for as numbers, dates or categories. It is a cheap
/// value that shares its cells. A column is found by its name, or else by that name in another case.
class Table {
 public:
  /// The number of rows.
  std::int64_t size() const;
  /// In the file's order. A column that has values but no name is "Unnamed: " and its position.
  const std::vector<std::string>& columns() const;
  bool contains(std::string_view column) const;

  /// What most of the cells look like. Reading the column as that names any cell that does not fit.
  ColumnType type(std::string_view column) const;

  /// Booleans [rows]: where the cell is empty, or is one of the `na_values`.
  Tensor missing(std::string_view column) const;

  /// [rows, columns]. "true" and "false" are 1 and 0. Throws for a number that is too large for the dtype, and for one
  /// that an integer dtype cannot hold exactly.
  Tensor numbers(const std::vector<std::string>& columns, const NumberOptions& options = {}) const;

  /// i64 [rows], with every digit.
  Tensor integers(std::string_view column, const IntegerOptions& options = {}) const;

  /// i64 [rows]: how many units each date, with its time if it has one, lies after the start of 1970. A time with a
  /// zone is taken to UTC.
  Tensor dates(std::string_view column, const DateOptions& options = {}) const;

  /// The cells without their quotes and the spaces around them, in Unicode's composed form.
  std::vector<std::string> text(std::string_view column) const;

  /// The distinct cells that are not missing, sorted; numbers come first, by their value.
  Categories categories(std::string_view column, const CategoryOptions& options = {}) const;

  /// i64 [rows]: each cell's position among the categories, which may come from another table.
  Tensor codes(std::string_view column, const Categories& categories, const CodeOptions& options = {}) const;

  /// For Spool's own use.
  explicit Table(std::shared_ptr<const detail::Cells> cells) : cells_(std::move(cells)) {}

 private:
  std::shared_ptr<const detail::Cells> cells_;
};

/// A CSV file in UTF-8, with or without a byte-order mark, with any line ends and RFC 4180's quotes. A title above the
/// header, empty rows and repeats of the header are left out. In a file of one column, an empty row is a missing cell.
Table read_table(const std::filesystem::path& path, const CsvOptions& options = {});

/// Only these columns, which also show where the header is. The others may hold anything.
Table read_table(const std::filesystem::path& path, const std::vector<std::string>& columns,
                 const CsvOptions& options = {});

/// `read_table(path, columns, options).numbers(columns)`.
Tensor read_csv(const std::filesystem::path& path, const std::vector<std::string>& columns,
                const CsvOptions& options = {});

}  // namespace spool::data
#pragma GCC visibility pop
