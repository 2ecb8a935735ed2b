#pragma once

#include <stdexcept>

#pragma GCC visibility push(default)
namespace spool {

/// Every failure in Spool. The message names the op, the rule that was broken and the values that broke it.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A device has no memory left for something. It stays usable, so a program may catch this and try a smaller batch.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

}  // namespace spool
#pragma GCC visibility pop
