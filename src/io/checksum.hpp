#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace ksubset::io {

/// XXH64.
std::uint64_t checksum(std::span<const std::uint8_t> bytes, std::uint64_t seed = 0);
std::uint64_t checksum(std::string_view text);

/// As 16 lower-case hexadecimal digits.
std::string checksum_text(std::uint64_t value);

}  // namespace ksubset::io
