// The exceptions that Daylight throws.
#pragma once

#include <sstream>
#include <stdexcept>

namespace dl {

struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The fault lies in a file, an option or a label that the user gave.
struct InputError : Error {
  using Error::Error;
};

// Throws with all of its arguments printed one after another.
template <typename Exception = Error, typename... Parts>
[[noreturn, gnu::cold]] void fail(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw Exception(message.str());
}

}  // namespace dl
