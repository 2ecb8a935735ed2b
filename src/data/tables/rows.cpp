#include "src/data/tables/rows.h"

#include <bit>
#include <cstring>
#include <utility>

namespace spool::data {
namespace {

/// Without spaces, tabs and no-break spaces at its ends, or the NULs that pad a field of fixed width.
inline std::string_view trimmed(std::string_view text) {
  const auto is_visible = [](unsigned char each) { return each > ' ' && each < 0x80; };
  if (text.empty() || (is_visible(text.front()) && is_visible(text.back()))) return text;
  constexpr std::string_view kNoBreakSpace = "\xC2\xA0";
  const auto is_space = [](char each) { return each == ' ' || each == '\t' || each == '\0'; };
  while (!text.empty() && (is_space(text.front()) || text.starts_with(kNoBreakSpace)))
    text.remove_prefix(is_space(text.front()) ? 1 : kNoBreakSpace.size());
  while (!text.empty() && (is_space(text.back()) || text.ends_with(kNoBreakSpace)))
    text.remove_suffix(is_space(text.back()) ? 1 : kNoBreakSpace.size());
  return text;
}

/// 0 if the eight bytes lack that one. Otherwise the lowest bit that is set lies in the first that is equal to it.
constexpr std::uint64_t places_of(char byte, std::uint64_t word) {
  static_assert(std::endian::native == std::endian::little);
  constexpr std::uint64_t kOnes = 0x0101'0101'0101'0101;
  const std::uint64_t differences = word ^ (kOnes * static_cast<unsigned char>(byte));
  return (differences - kOnes) & ~differences & (kOnes << 7);
}

}  // namespace

bool RowReader::read(Row& row) {
  if (at_ == end_) return false;
  row.number = ++number_;
  row.cells.clear();
  row.unescaped.clear();
  row.has_quotes = row.has_open_quote = false;
  do {
    while (delimiter_ != ' ' && skip(' ')) continue;
    const std::string_view cell = trimmed(skip('"') ? take_quoted(row) : take_to_delimiter());
    row.cells.emplace_back(cell.data(), cell.size());
  } while (skip(delimiter_));
  // Python on Windows ends rows with two returns, unless it is told not to.
  if (std::string_view(at_, end_).starts_with("\r\r\n")) ++at_;
  skip('\r');
  skip('\n');
  return true;
}

bool RowReader::skip(char wanted) {
  const bool is_there = at_ != end_ && *at_ == wanted;
  if (is_there) ++at_;
  return is_there;
}

// Cells are short and uneven, so a loop over their bytes would be mispredicted at the end of each.
inline std::string_view RowReader::take_to_delimiter() {
  const char* stop = at_;
  for (std::uint64_t word = 0; end_ - stop >= 8; stop += 8) {
    std::memcpy(&word, stop, 8);
    const std::uint64_t found = places_of(delimiter_, word) | places_of('\r', word) | places_of('\n', word);
    if (found == 0) continue;
    stop += std::countr_zero(found) / 8;
    return {std::exchange(at_, stop), stop};
  }
  while (stop != end_ && *stop != delimiter_ && *stop != '\r' && *stop != '\n') ++stop;
  return {std::exchange(at_, stop), stop};
}

std::string_view RowReader::take_quoted(Row& row) {
  const auto take_to_quote = [&] {
    const std::string_view rest(at_, end_);
    const std::string_view part = rest.substr(0, rest.find('"'));
    at_ += part.size();
    if (!skip('"')) row.has_open_quote = true;
    return part;
  };
  row.has_quotes = true;
  const std::string_view first = take_to_quote();
  if (at_ == end_ || *at_ == delimiter_ || *at_ == '\r' || *at_ == '\n') return first;
  std::string& cell = row.unescaped.emplace_front(first);
  while (skip('"')) (cell += '"') += take_to_quote();
  return cell += take_to_delimiter();
}

}  // namespace spool::data
