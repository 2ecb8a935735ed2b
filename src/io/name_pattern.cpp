#include "src/io/name_pattern.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <span>

#include "src/base/error.h"

namespace spool {
namespace {

using Words = std::span<const std::string_view>;

std::vector<std::string_view> words_of(std::string_view name) {
  std::vector<std::string_view> words;
  for (std::size_t start = 0; start <= name.size(); start += words.back().size() + 1)
    words.push_back(name.substr(start, name.find('.', start) - start));
  return words;
}

std::vector<std::string_view> words_of_pattern(std::string_view pattern) {
  std::vector<std::string_view> words = words_of(pattern);
  std::erase(words, "");
  return words;
}

bool is_wildcard(std::string_view word) { return word == "*" || word == "**"; }

/// If the pattern matches the start of the name, adds what each wildcard stood for and then the rest of the name. `**`
/// takes as few words as it can.
bool match(Words name, Words pattern, std::vector<Words>& found) {
  if (pattern.empty()) {
    found.push_back(name);
    return true;
  }
  if (!is_wildcard(pattern[0]))
    return !name.empty() && name[0] == pattern[0] && match(name.subspan(1), pattern.subspan(1), found);
  const bool takes_one = pattern[0] == "*";
  for (std::size_t count = takes_one ? 1 : 0; count <= name.size() && (count == 1 || !takes_one); ++count) {
    found.push_back(name.first(count));
    if (match(name.subspan(count), pattern.subspan(1), found)) return true;
    found.pop_back();
  }
  return false;
}

}  // namespace

bool is_within(std::string_view name, std::string_view pattern) {
  const std::vector<std::string_view> words = words_of_pattern(pattern);
  std::vector<Words> found;
  return !words.empty() && match(words_of(name), words, found);
}

std::string renamed(const std::string& name, const Renaming& rule) {
  const std::vector<std::string_view> from = words_of_pattern(rule.from);
  const std::vector<std::string_view> to = words_of_pattern(rule.to);
  if (std::ranges::count_if(to, is_wildcard) > std::ranges::count_if(from, is_wildcard))
    fail("load", "\"{}\" cannot be renamed to \"{}\", which has more wildcards", rule.from, rule.to);
  const std::vector<std::string_view> words = words_of(name);
  std::vector<Words> found;
  if (!match(words, from, found)) return name;

  std::vector<std::string_view> result;
  for (std::size_t wildcards = 0; const std::string_view& word : to) {
    const Words replacement = is_wildcard(word) ? found[wildcards++] : Words(&word, 1);
    result.insert(result.end(), replacement.begin(), replacement.end());
  }
  result.insert(result.end(), found.back().begin(), found.back().end());
  return fmt::format("{}", fmt::join(result, "."));
}

}  // namespace spool
