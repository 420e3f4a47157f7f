#pragma once

#include <charconv>
#include <string_view>

#include "io/checksum.hpp"
#include "ksubset/core/config.hpp"

namespace ksubset::io {

/// The id that UTF-8 text stands for. An integer of 64 bits is itself, also as 007 or 7.0, so a
/// column gives one sample whether it was read as numbers or as text. Other text is hashed.
inline Index item_id(std::string_view text) {
  const bool negative = text.starts_with('-');
  const char* const end = text.data() + text.size();
  std::uint64_t size = 0;
  const auto [stop, error] = std::from_chars(text.data() + (negative ? 1 : 0), end, size);
  const std::string_view rest(stop, end);
  const bool whole = error == std::errc() && (rest.empty() || rest == ".0") &&
                     (!negative || size <= std::uint64_t{1} << 63);
  return static_cast<Index>(!whole ? checksum(text) : negative ? -size : size);
}

}  // namespace ksubset::io
