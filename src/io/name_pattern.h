#pragma once

#include <string>
#include <string_view>

#include "spool/io.h"

// Patterns of dotted names, as `LoadOptions` describes them. A dot at either end of a pattern changes nothing.

namespace spool {

/// Whether the name, or a name above it, matches. The empty pattern matches nothing.
bool is_within(std::string_view name, std::string_view pattern);

/// The name after one rule, which may leave it as it is. Throws if the rule's wildcards do not pair up.
std::string renamed(const std::string& name, const Renaming& rule);

}  // namespace spool
