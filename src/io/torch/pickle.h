#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "src/state/input_file.h"

// Python's pickle format, protocols 2 to 5, read as plain data. A pickle is a program for a stack machine, and may ask
// for any function to be called. Here a call is only written down, so nothing that a file names is ever run.

namespace spool::pickle {

enum class Kind : std::uint8_t {
  plain,    ///< None, a real, bytes, or an integer of more than 64 bits. Its value is not kept.
  integer,  ///< Also a bool.
  string,
  list,  ///< Also a tuple.
  dict,
  global,      ///< A class or a function, by its dotted name.
  call,        ///< Of the global in `text`, with `arguments`.
  persistent,  ///< A reference to data outside the pickle, which `arguments` describe.
};

/// Objects may be shared, and may contain themselves.
struct Object {
  Kind kind = Kind::plain;
  std::int64_t integer = 0;
  std::string text = {};
  std::vector<Object*> items = {};  ///< Of a list. In a dict, or a call that makes one, keys and values in turn.
  const Object* arguments = nullptr;
};

struct Pickle {
  std::deque<Object> objects;  ///< Owns them all.
  const Object* root = nullptr;
  std::uint64_t bytes = 0;
};

inline constexpr std::uint64_t kMostBytes = 100'000'000;
inline constexpr std::int64_t kMostInstructions = 10'000'000;

/// Reads one pickle, whose next bytes `read` gives, and refuses in the name of `file`. `check_global` sees each global
/// as it is named, and throws to refuse it. The state that a pickle sets on an object is dropped.
Pickle parse(const InputFile& file, const std::function<std::string(std::uint64_t)>& read,
             const std::function<void(const std::string&)>& check_global);

}  // namespace spool::pickle
