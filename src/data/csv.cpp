#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "spool/data/readers.h"
#include "spool/ops/creation.h"
#include "src/state/input_file.h"

namespace spool::data {
namespace {

using std::int64_t;
using Row = std::vector<std::string>;

/// Cuts text into rows of cells, without their quotes and the spaces around them.
class RowReader {
 public:
  RowReader(const InputFile& file, std::string_view text, char delimiter)
      : file_(file), text_(text), delimiter_(delimiter) {}

  /// As a spreadsheet numbers the row that was read last.
  int64_t number() const { return number_; }

  bool read(Row& row) {
    if (text_.empty()) return false;
    ++number_;
    row.clear();
    do {
      row.push_back(read_cell());
    } while (skip(delimiter_));
    skip('\r');
    skip('\n');
    return true;
  }

 private:
  bool skip(char wanted) {
    const bool is_there = text_.starts_with(wanted);
    if (is_there) text_.remove_prefix(1);
    return is_there;
  }

  std::string_view take(std::size_t count) {
    return std::exchange(text_, text_.substr(std::min(count, text_.size()))).substr(0, count);
  }

  std::string read_cell() {
    std::string cell;
    while (delimiter_ != ' ' && skip(' ')) continue;
    for (bool is_open = skip('"'); is_open;) {
      cell += take(text_.find('"'));
      if (!skip('"')) file_.refuse("row {}: a quote is never closed", number_);
      is_open = skip('"');
      if (is_open) cell += '"';
    }
    cell += take(
        std::ranges::find_if(text_, [&](char each) { return each == delimiter_ || each == '\r' || each == '\n'; }) -
        text_.begin());
    cell.erase(cell.find_last_not_of(" \t") + 1).erase(0, cell.find_first_not_of(" \t"));
    return cell;
  }

  const InputFile& file_;
  std::string_view text_;
  char delimiter_;
  int64_t number_ = 0;
};

std::size_t position_of(const InputFile& file, const Row& header, const std::string& column) {
  const auto count = std::ranges::count(header, column);
  if (count == 1) return std::ranges::find(header, column) - header.begin();
  if (count > 1) file.refuse("row 1: {} columns are named \"{}\"", count, column);
  const bool has_other_delimiter = header.size() <= 2 && header[0].find_first_of(";\t|,=") != std::string::npos;
  file.refuse("row 1: there is no column \"{}\" among \"{:.300}\"{}", column,
              fmt::format("{}", fmt::join(header, "\", \"")),
              has_other_delimiter ? "; the file seems to have another delimiter" : "");
}

std::optional<double> parse_number(std::string cell, char decimal) {
  // A point among decimal commas separates thousands, and must not pass for a decimal point.
  if (decimal != '.' && cell.find('.') != std::string::npos) return std::nullopt;
  std::ranges::replace(cell, decimal, '.');
  const char* end = cell.data() + cell.size();
  double value = 0;
  const auto result = std::from_chars(cell.data() + (cell.starts_with('+') ? 1 : 0), end, value);
  return result.ec == std::errc() && result.ptr == end && std::isfinite(value) ? std::optional(value) : std::nullopt;
}

}  // namespace

Tensor read_csv(const std::filesystem::path& path, const std::vector<std::string>& columns, const CsvOptions& options) {
  if (columns.empty() || !is_floating(options.dtype))
    fail("read_csv", "needs at least one column, and a floating-point dtype");
  InputFile file("read_csv", path);
  const std::string bytes = file.read_rest();
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF"))
    file.refuse("it is UTF-16; save it as \"CSV UTF-8\"");
  if (bytes.starts_with("PK\3\4")) file.refuse("it is a workbook or an archive; save it as \"CSV UTF-8\"");
  RowReader rows(file, std::string_view(bytes).substr(bytes.starts_with("\xEF\xBB\xBF") ? 3 : 0), options.delimiter);

  Row header;
  if (!rows.read(header)) file.refuse("it is empty");
  std::vector<std::size_t> positions;
  for (const std::string& column : columns) positions.push_back(position_of(file, header, column));

  std::vector<double> values;
  int64_t empty_row = 0;  // Spreadsheets leave such rows at the end. Anywhere else, one is missing data.
  const auto is_empty = [](const std::string& cell) { return cell.empty(); };
  for (Row row; rows.read(row);) {
    if (std::ranges::all_of(row, is_empty)) {
      if (empty_row == 0) empty_row = rows.number();
      continue;
    }
    if (empty_row != 0) file.refuse("row {}, column \"{}\": the row is empty", empty_row, columns[0]);
    if (row.size() > header.size() && !std::all_of(row.begin() + std::ssize(header), row.end(), is_empty)) {
      file.refuse("row {}: it has {} cells, but the header has {}; is there a decimal comma?", rows.number(),
                  row.size(), header.size());
    }
    row.resize(header.size());
    for (const std::size_t position : positions) {
      const std::optional<double> value = parse_number(row[position], options.decimal);
      if (!value) {
        file.refuse("row {}, column \"{}\": {}", rows.number(), header[position],
                    row[position].empty() ? "the cell is empty"
                                          : fmt::format("\"{:.60}\" is not a plain number with the decimal mark '{}'",
                                                        row[position], options.decimal));
      }
      values.push_back(*value);
    }
  }
  return tensor(values, {std::ssize(values) / std::ssize(columns), std::ssize(columns)}, {.dtype = options.dtype});
}

}  // namespace spool::data
