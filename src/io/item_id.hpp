#pragma once

#include <charconv>
#include <string_view>

#include "io/checksum.hpp"
#include "ksubset/core/config.hpp"

namespace ksubset::io {

/// The id that UTF-8 text stands for. An integer of 64 bits as programs write it is itself, so a
/// column gives one sample whether it was read as numbers or as text. Other text is hashed.
inline Index item_id(std::string_view text) {
  const bool negative = text.starts_with('-');
  const std::string_view digits = text.substr(negative ? 1 : 0);
  std::uint64_t size = 0;
  const auto [stop, error] = std::from_chars(digits.data(), digits.data() + digits.size(), size);
  const bool plain = error == std::errc() && stop == digits.data() + digits.size() &&
                     (digits[0] != '0' || text.size() == 1) &&
                     (!negative || size <= std::uint64_t{1} << 63);
  return static_cast<Index>(!plain ? checksum(text) : negative ? -size : size);
}

}  // namespace ksubset::io
