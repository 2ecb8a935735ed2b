#include "src/data/tables/text.h"

#include <utf8proc.h>

#include <cstdlib>
#include <memory>

namespace spool::data {
namespace {

std::optional<std::string> mapped(std::string_view text, int more_options) {
  utf8proc_uint8_t* bytes = nullptr;
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE | more_options);
  const utf8proc_ssize_t size =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &bytes, options);
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner(bytes, std::free);
  if (size == UTF8PROC_ERROR_NOMEM) throw std::bad_alloc();
  return size < 0 ? std::nullopt : std::optional(std::string(bytes, bytes + size));
}

}  // namespace

std::optional<std::string> composed(std::string_view text) {
  const bool is_ascii = std::ranges::all_of(text, [](unsigned char each) { return each < 0x80; });
  return is_ascii ? std::string(text) : mapped(text, 0);
}

std::string folded(std::string_view text) {
  return mapped(text, UTF8PROC_COMPAT | UTF8PROC_CASEFOLD | UTF8PROC_IGNORE).value_or(std::string(text));
}

}  // namespace spool::data
