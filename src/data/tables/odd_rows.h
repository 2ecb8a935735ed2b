#pragma once

#include "src/data/tables/cells.h"

// Signs that a row is not a sample, though it stands among them.

namespace spool::data {

/// How a row is labelled as one of totals.
enum class TotalLabel : std::uint8_t {
  none,
  possible,  ///< The label starts or ends with such a word, as "North Total" and "Total Recall" do.
  likely,    ///< Among other rows, it may be a sample that has the word "total".
  certain,   ///< It is a subtotal, or some of its cells are left empty.
};

TotalLabel total_label_of(const Row& row);

/// Whether a number of the row, at one of these positions, is the sum of its column in the last rows so far, going back
/// no further than `first`.
bool sums_rows_above(const Row& row, std::span<const std::size_t> positions, const detail::Cells& cells,
                     std::int64_t first);

/// Whether the last row's numbers are the sums of their columns, too exactly for chance.
bool ends_with_sums(const detail::Cells& cells);

/// If the first row has no number, a column in which it has text above numbers, as in a row of units.
std::optional<std::size_t> column_with_unit(const detail::Cells& cells);

}  // namespace spool::data
