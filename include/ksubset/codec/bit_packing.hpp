#pragma once

#include <cstdint>
#include <span>

#include "ksubset/codec/detail/packing.hpp"
#include "ksubset/codec/quantize_options.hpp"
#include "ksubset/core/parallel_rows.hpp"

// A 32-bit word holds floor(32 / bits) codes, the first in its lowest bits. No code straddles two
// words, and the bits left over are 0. `words` must have packed_words(codes.size(), bits) elements.

namespace ksubset {
namespace detail {

inline void check_packing(const char* function, std::size_t codes, int bits, std::size_t words) {
  check_code_bits(function, bits);
  const Index wanted = packed_words(static_cast<Index>(codes), bits);
  if (static_cast<Index>(words) != wanted) {
    fail(function, "there are ", words, " words, but ", codes, " codes of ", bits, " bits take ",
         wanted);
  }
}

}  // namespace detail

/// Throws std::invalid_argument if a code does not fit in `bits`, which is from 1 to 16.
inline void pack_codes(std::span<const std::uint16_t> codes, int bits,
                       std::span<std::uint32_t> words, Path path = Path::best) {
  detail::check_packing("pack_codes", codes.size(), bits, words.size());
  path = detail::resolve_path("pack_codes", path);
  const Index count = std::ssize(codes);
  if (path != Path::general &&
      KSUBSET_FOR_PATH(path, pack_all)(codes.data(), count, bits, words.data())) {
    return;
  }
  detail::pack_each(count, bits, words.data(), [&](Index i) {
    const std::uint32_t code = codes[i];
    if (code >> bits != 0) {
      detail::fail("pack_codes", "codes[", i, "] is ", code, ", but must be below ", 1 << bits);
    }
    return code;
  });
}

inline void unpack_codes(std::span<const std::uint32_t> words, int bits,
                         std::span<std::uint16_t> codes, Path path = Path::best) {
  detail::check_packing("unpack_codes", codes.size(), bits, words.size());
  path = detail::resolve_path("unpack_codes", path);
  const Index count = std::ssize(codes);
  if (path != Path::general) {
    return KSUBSET_FOR_PATH(path, unpack_all)(words.data(), bits, count, codes.data());
  }
  detail::unpack_each(words.data(), bits, count, [&](Index i, std::uint32_t code) {
    codes[i] = static_cast<std::uint16_t>(code);
  });
}

}  // namespace ksubset
