#include <deque>

#include "spool/data/table.h"
#include "src/data/tables/cells.h"
#include "src/data/tables/layout.h"
#include "src/data/tables/odd_rows.h"
#include "src/data/tables/text.h"

namespace spool::data {
namespace {

using detail::Cells;
using detail::shown;

constexpr std::string_view kTotalsAdvice = "give .totals = Totals::drop, or Totals::keep if it is a sample";

void check(std::string_view op, const CsvOptions& options) {
  for (const std::optional<char> mark : {options.delimiter, options.decimal, options.thousands}) {
    if (mark && (is_digit(*mark) || std::string_view("\"\r\n").find(*mark) != std::string_view::npos))
      fail(op, "{:?} cannot separate cells or digits", *mark);
  }
  if (options.decimal && options.decimal == options.thousands)
    fail(op, "decimal and thousands are both {:?}", *options.decimal);
  if (options.header_row.value_or(1) < 1 || options.skip_rows.value_or(0) < 0 || options.skip_footer < 0)
    fail(op, "header_row counts from 1, and skip_rows and skip_footer cannot be negative");
  if (options.header_row && !options.names.empty())
    fail(op, "names are for a file without a header; to replace a header, give names and skip_rows");
}

/// Takes the rows below the header, in order, and keeps those that are samples.
class Body {
 public:
  Body(Cells& cells, const Layout& layout, std::vector<std::size_t> positions)
      : cells_(cells), names_(layout.names), positions_(std::move(positions)) {}

  void add(const Row& row) {
    if (row.has_open_quote) cells_.refuse("row {}: a quote is never closed", row.number);
    if (row.is_blank() && (names_.size() > 1 || !row.has_quotes)) {
      if (first_blank_row_ == 0) first_blank_row_ = row.number;
      return;
    }
    if (names_.size() > 1 && std::ranges::equal(row.cells, names_)) return;
    if (row.cells.size() > names_.size() &&
        !std::ranges::all_of(std::span(row.cells).subspan(names_.size()), &std::string_view::empty)) {
      cells_.refuse(
          "row {}: it has {} cells, but the header has {}; is there a decimal comma, a delimiter that lacks its "
          "quotes, or another .header_row?",
          row.number, row.cells.size(), names_.size());
    }
    const TotalLabel label = cells_.options().totals == Totals::keep ? TotalLabel::none : total_label_of(row);
    if (label == TotalLabel::certain) return leave_out_total(row.number, "it is labelled as a total");
    if (label != TotalLabel::none &&
        sums_rows_above(row, positions_, cells_, std::exchange(group_start_, cells_.size())))
      return leave_out_total(row.number, "it is labelled as a total");
    ends_with_label_ = label == TotalLabel::likely;
    // In a single column, an empty row is how a missing cell is written.
    Row gap;
    gap.number = std::exchange(first_blank_row_, 0);
    for (; names_.size() == 1 && gap.number > 0 && gap.number < row.number; ++gap.number) cells_.add_row(gap, {});
    cells_.add_row(row, positions_);
  }

  void finish() {
    const CsvOptions& options = cells_.options();
    if (options.totals != Totals::keep && (ends_with_label_ || ends_with_sums(cells_))) {
      leave_out_total(cells_.number_of(cells_.size() - 1),
                      ends_with_label_ ? "it is labelled as a total" : "it holds the totals of the rows above");
      cells_.drop_last_row();
    }
    if (const auto column = options.skip_rows ? std::nullopt : column_with_unit(cells_))
      cells_.refuse_cell(0, *column,
                         "stands above numbers, as in a row of units; give .skip_rows = 1, or 0 if it is a sample, or "
                         "the .header_row if it has the names");
    require_whole_last_row();
  }

 private:
  void leave_out_total(std::int64_t number, std::string_view sign) const {
    if (cells_.options().totals == Totals::refuse) cells_.refuse("row {}: {}; {}", number, sign, kTotalsAdvice);
  }

  /// Some programs leave out the empty cells at the end of each row, but hardly of the last alone.
  void require_whole_last_row() const {
    const std::int64_t last = cells_.size() - 1;
    if (last < 2 || names_.size() == 1 || cells_.width_of(last) >= cells_.width_of(0)) return;
    for (std::int64_t row = 1; row < last; ++row) {
      if (cells_.width_of(row) != cells_.width_of(0)) return;
    }
    cells_.refuse(
        "row {}: it ends before the column {}; if the file is cut short or ends with a note, give .skip_footer = 1",
        cells_.number_of(last), shown(cells_.names()[cells_.width_of(last)]));
  }

  Cells& cells_;
  const std::vector<std::string>& names_;
  std::vector<std::size_t> positions_;
  std::int64_t first_blank_row_ = 0;  ///< Since the last sample.
  std::int64_t group_start_ = 0;      ///< The first row after the last one that might have been a total.
  bool ends_with_label_ = false;
};

/// The number of the first of the last `count` rows that are not blank.
std::int64_t footer_start(RowReader rows, std::int64_t count) {
  std::deque<std::int64_t> numbers;
  for (Row row; count > 0 && rows.read(row);) {
    if (!row.is_blank()) numbers.push_back(row.number);
    if (std::ssize(numbers) > count) numbers.pop_front();
  }
  return numbers.empty() ? kEnd : numbers.front();
}

/// Drops the columns that have neither a name nor a value, and names the others as pandas does.
void settle_unnamed_columns(Cells& cells) {
  std::vector<std::string> names = cells.names();
  if (std::ranges::count(names, "") == 0) return;
  for (std::int64_t row = 0; row < cells.size(); ++row) {
    for (std::size_t column = 0; column < cells.width_of(row); ++column) {
      if (names[column].empty() && !cells.at(row, column).empty()) names[column] = fmt::format("Unnamed: {}", column);
    }
  }
  std::vector<std::size_t> kept;
  for (std::size_t column = 0; column < names.size(); ++column) {
    if (!names[column].empty()) kept.push_back(column);
  }
  cells.set_names(std::move(names));
  cells.keep_columns(kept);
}

/// Leaves `cells` with the names of the wanted columns, or of all, and gives their positions in the file.
std::vector<std::size_t> choose_columns(Cells& cells, const std::vector<std::string>& all,
                                        const std::vector<std::string>& wanted) {
  cells.set_names(all);
  std::vector<bool> is_wanted(all.size(), wanted.empty());
  for (const std::string& name : wanted) is_wanted[cells.column(name)] = true;
  std::vector<std::size_t> positions;
  for (std::size_t position = 0; position < all.size(); ++position) {
    if (is_wanted[position]) positions.push_back(position);
  }
  cells.keep_columns(positions);
  return positions;
}

Table read(std::string_view op, const std::filesystem::path& path, const std::vector<std::string>& wanted,
           const CsvOptions& options) {
  check(op, options);
  InputFile file(op, path);
  const std::string bytes = file.read_rest();
  Layout layout = find_layout(file, bytes, wanted, options);
  const auto cells = std::make_shared<Cells>(op, path, options, layout.decimal);
  Body body(*cells, layout, choose_columns(*cells, layout.names, wanted));
  // Growing would take as long as cutting the text. A line break in quotes only makes these too large.
  const std::size_t lines = std::ranges::count(bytes, '\n') + 1;
  cells->reserve(lines, std::min(lines * cells->names().size(), bytes.size()), bytes.size());
  Row row;
  for (std::int64_t skipped = 0; skipped < options.skip_rows.value_or(0) && layout.body.read(row);) ++skipped;
  const std::int64_t end = footer_start(layout.body, options.skip_footer);
  while (layout.body.read(row) && row.number < end) body.add(row);
  if (wanted.empty()) settle_unnamed_columns(*cells);
  body.finish();
  return Table(cells);
}

}  // namespace

Table read_table(const std::filesystem::path& path, const CsvOptions& options) {
  return read("read_table", path, {}, options);
}

Table read_table(const std::filesystem::path& path, const std::vector<std::string>& columns,
                 const CsvOptions& options) {
  return read("read_table", path, columns, options);
}

Tensor read_csv(const std::filesystem::path& path, const std::vector<std::string>& columns, const CsvOptions& options) {
  if (columns.empty()) fail("read_csv", "needs at least one column");
  return read("read_csv", path, columns, options).numbers(columns);
}

}  // namespace spool::data
