#include "io/checksum.hpp"

#include <xxhash.h>

namespace ksubset::io {

std::uint64_t checksum(std::span<const std::uint8_t> bytes, std::uint64_t seed) {
  return XXH64(bytes.data(), bytes.size(), seed);
}

std::uint64_t checksum(std::string_view text) { return XXH64(text.data(), text.size(), 0); }

std::string checksum_text(std::uint64_t value) {
  std::string digits(16, '0');
  for (std::size_t i = digits.size(); i-- > 0; value >>= 4) {
    digits[i] = "0123456789abcdef"[value & 15U];
  }
  return digits;
}

}  // namespace ksubset::io
