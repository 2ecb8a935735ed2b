#include "src/data/tables/odd_rows.h"

#include <cmath>

#include "src/data/tables/text.h"

namespace spool::data {

TotalLabel total_label_of(const Row& row) {
  static constexpr std::string_view kLabels[]{"total",  "totals", "grand total", "subtotal", "sum",           "summe",
                                              "gesamt", "totale", "totaal",      "ergebnis", "gesamtergebnis"};
  const auto first = std::ranges::find_if_not(row.cells, &std::string_view::empty);
  if (first == row.cells.end() || (is_digit(first->front()) && is_digit(first->back()))) return TotalLabel::none;
  const std::string_view label = first->substr(0, first->size() - (first->ends_with(':') ? 1 : 0));
  const auto is_known = [](std::string_view words) {
    return std::ranges::any_of(kLabels, [&](std::string_view each) { return is_word(words, each); });
  };
  const bool is_whole = is_known(label);
  if (!(is_whole || is_known(label.substr(0, label.find(' '))) || is_known(label.substr(label.rfind(' ') + 1))) ||
      std::ranges::none_of(row.cells, looks_like_number)) {
    return TotalLabel::none;
  }
  if (!is_whole) return TotalLabel::possible;
  return is_word(label, "subtotal") || std::ranges::count(row.cells, "") > 0 ? TotalLabel::certain : TotalLabel::likely;
}

bool sums_rows_above(const Row& row, std::span<const std::size_t> positions, const detail::Cells& cells,
                     std::int64_t first) {
  // The terms may have been rounded for display.
  constexpr double kTolerance = 1e-3;
  for (std::size_t column = 0; column < positions.size(); ++column) {
    for (const Notation& notation : {Notation{'.', ','}, Notation{',', '.'}}) {
      const double total = parse_real(row[positions[column]], notation).value_or(0);
      double sum = 0;
      for (std::int64_t above = cells.size() - 1; total != 0 && above >= first; --above) {
        sum += parse_real(cells.at(above, column), notation).value_or(0);
        if (std::abs(sum - total) > kTolerance * std::abs(total)) continue;
        // A sample may well have the value of the one above it, so a group of one must have its name in the label.
        const std::string_view name = cells.at(above, 0);
        if (above + 1 < cells.size() || (!name.empty() && row[positions[0]].find(name) != std::string_view::npos))
          return true;
      }
    }
  }
  return false;
}

bool ends_with_sums(const detail::Cells& cells) {
  constexpr int kMostColumns = 8;
  constexpr std::int64_t kTermsBeyondChance = 6;
  const std::int64_t last = cells.size() - 1;
  if (last < 2) return false;
  int columns = 0;
  std::int64_t all_terms = 0;
  bool has_gap = false;
  for (std::size_t column = 0; column < cells.width_of(last) && columns < kMostColumns; ++column) {
    const std::string_view cell = cells.at(last, column);
    has_gap = has_gap || (cell.empty() && !cells.at(0, column).empty() && !cells.at(last - 1, column).empty());
    if (!looks_like_number(cell) || parse_real(cell, {}) == 0) continue;
    const Notation notation = cells.notation_of(column);
    const std::optional<double> total = parse_real(cell, notation);
    double sum = 0;
    double scale = 0;
    std::int64_t terms = 0;
    for (std::int64_t row = 0; row < last && total; ++row) {
      const double term = parse_real(cells.at(row, column), notation).value_or(0);
      sum += term;
      scale += std::abs(term);
      terms += term != 0 ? 1 : 0;
    }
    if (terms == 0 || std::abs(sum - *total) > 1e-9 * scale) return false;
    // Terms of both signs, such as labels of 1 and -1, add up to one of their own values often enough by chance.
    if (terms > 1 && 2 * std::abs(sum) > scale) all_terms += terms;
    ++columns;
  }
  return all_terms >= kTermsBeyondChance || (has_gap && all_terms > 2);
}

std::optional<std::size_t> column_with_unit(const detail::Cells& cells) {
  constexpr std::int64_t kSampledRows = 100;
  std::optional<std::size_t> found;
  for (std::size_t column = 0; cells.size() > 2 && column < cells.width_of(0); ++column) {
    if (looks_like_number(cells.at(0, column))) return std::nullopt;
    if (found || cells.is_missing(cells.at(0, column))) continue;
    std::int64_t numbers = 0;
    std::int64_t others = 0;
    for (std::int64_t row = 1; row < std::min(cells.size(), kSampledRows); ++row) {
      if (const std::string_view cell = cells.at(row, column); !cells.is_missing(cell))
        ++(looks_like_number(cell) ? numbers : others);
    }
    if (numbers >= 2 && others == 0) found = column;
  }
  return found;
}

}  // namespace spool::data
