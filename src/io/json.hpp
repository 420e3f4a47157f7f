#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "ksubset/core/config.hpp"

namespace ksubset::io {

/// Hears the parts of a JSON text in their order. To stop, it throws.
class JsonEvents {
 public:
  JsonEvents() = default;
  JsonEvents(const JsonEvents&) = delete;
  JsonEvents& operator=(const JsonEvents&) = delete;
  virtual ~JsonEvents() = default;

  virtual void start_object() = 0;
  virtual void start_array() = 0;
  /// Of either.
  virtual void end() = 0;
  virtual void key(const std::string& text) = 0;
  virtual void string(const std::string& text) = 0;
  /// From 0 to 2^64 - 1.
  virtual void whole_number(std::uint64_t value) = 0;
  /// Any other number, true, false or null.
  virtual void other() = 0;
};

/// Returns the byte at which `text` stops being JSON, if it does. json.cpp defines this with
/// nlohmann-json. The Python extension has its own, on Python's json module, and so can be built
/// without that library.
std::optional<Index> read_json(std::string_view text, JsonEvents& events);

}  // namespace ksubset::io
