#pragma once

#include <cerrno>
#include <cstring>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

#include "ksubset/core/config.hpp"

namespace ksubset::io {

/// A file cannot be read or written. The message runs "file[:line]: cause".
class FileError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The cause is a system call's failure, with this value of errno.
class SystemError : public FileError {
 public:
  SystemError(const std::string& message, int number) : FileError(message), code(number) {}
  int code;
};

/// Strings and integers, one after another.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::string all;
  const auto append = [&all]<class Part>(const Part& part) {
    if constexpr (std::is_integral_v<Part> && !std::is_same_v<Part, char>) {
      all += std::to_string(part);
    } else {
      all += part;
    }
  };
  (append(parts), ...);
  return all;
}

/// "1 row", "2 rows".
inline std::string counted(Index count, std::string_view noun) {
  return concat(count, ' ', noun, count == 1 ? "" : "s");
}

inline std::string at_line(std::string_view file, Index line) { return concat(file, ':', line); }

template <class... Parts>
[[noreturn, gnu::cold]] void fail(std::string_view where, const Parts&... cause) {
  throw FileError(concat(where, ": ", cause...));
}

/// Reports the system call that has just failed.
[[noreturn]] inline void fail_system(std::string_view where, std::string_view action) {
  const int code = errno;
  throw SystemError(concat(where, ": cannot ", action, ": ", std::strerror(code)), code);
}

}  // namespace ksubset::io
