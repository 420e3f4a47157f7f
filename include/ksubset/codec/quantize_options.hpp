#pragma once

#include <cmath>
#include <cstdint>
#include <optional>

#include "ksubset/core/error.hpp"

namespace ksubset {

/// How a number becomes a code of b bits. The first three are uniform: with u = (x - low) /
/// (high - low), clamped to [0, 1], their parameters are low and high.
enum class QuantizeScheme : std::uint8_t {
  nearest,       ///< u * (2^b - 1), rounded half to even; decoded over 2^b - 1
  floor,         ///< min(floor(u * 2^b), 2^b - 1); decoded over 2^b
  stochastic,    ///< u * (2^b - 1), rounded up with the chance of its fraction; as `nearest`
  adaptivfloat,  ///< sign, exponent and mantissa; the one parameter is the exponent's bias
};

/// Narrows the range of a uniform scheme (Banner, Nahshan and Soudry, 2019). W is Lambert's.
enum class Clipping : std::uint8_t {
  none,     ///< from the least item to the greatest
  laplace,  ///< no further from the mean than W(3 * 4^b) * sqrt(variance / 2)
  gelu,     ///< no further from 0 than W(3 * 4^(b + 1)) * sqrt(mean(x^2))
};

struct QuantizeOptions {
  QuantizeScheme scheme = QuantizeScheme::nearest;
  /// From 1 to 16. AdaptivFloat needs at least 2.
  int bits = 8;
  /// For AdaptivFloat alone: from 0 to bits - 1. The default is (bits + 1) / 2, but at most 5.
  std::optional<int> exponent_bits{};
  Clipping clipping = Clipping::none;
  /// Whether each row is a group, with parameters and words of its own. If not, there is one group
  /// of all the items, row after row.
  bool per_row = false;
};

/// The lengths of the two arrays that hold a quantised matrix.
struct QuantizedSize {
  Index parameters = 0;
  Index words = 0;
};

[[nodiscard]] inline const char* name(QuantizeScheme scheme) {
  switch (scheme) {
    case QuantizeScheme::nearest:
      return "nearest";
    case QuantizeScheme::floor:
      return "floor";
    case QuantizeScheme::stochastic:
      return "stochastic";
    default:
      return "adaptivfloat";
  }
}

[[nodiscard]] inline const char* name(Clipping clipping) {
  return clipping == Clipping::none ? "none" : clipping == Clipping::laplace ? "laplace" : "gelu";
}

namespace detail {

inline constexpr int kMostCodeBits = 16;

inline void check_code_bits(const char* function, int bits) {
  if (bits < 1 || bits > kMostCodeBits) {
    fail(function, "bits is ", bits, ", but must be from 1 to ", kMostCodeBits);
  }
}

/// W(3 * 4^bits): the w with w * exp(w) = 3 * 4^bits, by Newton's method on its logarithm.
inline double clipping_factor(int bits) {
  const double target = std::log(std::ldexp(3.0, 2 * bits));
  double w = target;
  for (int step = 0; step < 6; ++step) w -= (w + std::log(w) - target) * w / (w + 1);
  return w;
}

/// QuantizeOptions, checked and with the defaults filled in.
struct CodeFormat {
  QuantizeScheme scheme = QuantizeScheme::nearest;
  Clipping clipping = Clipping::none;
  int bits = 8;
  int exponent_bits = 0;
  double clip_factor = 0;

  static CodeFormat of(const char* function, const QuantizeOptions& options) {
    if (options.scheme > QuantizeScheme::adaptivfloat) fail(function, "the scheme is unknown");
    if (options.clipping > Clipping::gelu) fail(function, "the clipping is unknown");
    check_code_bits(function, options.bits);
    CodeFormat format{options.scheme, options.clipping, options.bits};
    if (!format.adaptive()) {
      if (options.exponent_bits) {
        fail(function, "exponent_bits is for adaptivfloat, but the scheme is ",
             name(format.scheme));
      }
      if (format.clipping != Clipping::none) {
        format.clip_factor = clipping_factor(format.bits + (format.clipping == Clipping::gelu));
      }
      return format;
    }
    if (format.bits < 2) fail(function, "bits is 1, but adaptivfloat needs at least 2");
    if (format.clipping != Clipping::none) {
      fail(function, "clipping is for the uniform schemes, but the scheme is adaptivfloat");
    }
    format.exponent_bits = options.exponent_bits.value_or(lesser((format.bits + 1) / 2, 5));
    if (format.exponent_bits < 0 || format.exponent_bits >= format.bits) {
      fail(function, "exponent_bits is ", format.exponent_bits, ", but must be from 0 to ",
           format.bits - 1, ", since one of the ", format.bits, " bits is the sign");
    }
    return format;
  }

  [[nodiscard]] KSUBSET_HD bool adaptive() const { return scheme == QuantizeScheme::adaptivfloat; }
  [[nodiscard]] KSUBSET_HD int codes_per_word() const { return 32 / bits; }
  [[nodiscard]] KSUBSET_HD int parameters_per_group() const { return adaptive() ? 1 : 2; }
};

}  // namespace detail

/// The 32-bit words that hold `count` codes: floor(32 / bits) to a word.
[[nodiscard]] inline Index packed_words(Index count, int bits) {
  detail::check_code_bits("packed_words", bits);
  if (count < 0) detail::fail("packed_words", "count is ", count, ", but must be at least 0");
  return count / (32 / bits) + (count % (32 / bits) != 0);
}

/// Throws std::invalid_argument if the options are not valid.
[[nodiscard]] inline QuantizedSize quantized_size(Index rows, Index cols,
                                                  const QuantizeOptions& options) {
  const auto format = detail::CodeFormat::of("quantized_size", options);
  constexpr Index kMostItems = Index{1} << 60;
  if (rows < 0 || cols < 0 || rows > kMostItems / detail::greater<Index>(cols, 1)) {
    detail::fail("quantized_size", "the matrix is ", rows, " x ", cols,
                 ", but sizes must be at least 0 and their product at most 2^60");
  }
  if (!options.per_row) {
    return {format.parameters_per_group(), packed_words(rows * cols, format.bits)};
  }
  return {rows * format.parameters_per_group(), rows * packed_words(cols, format.bits)};
}

}  // namespace ksubset
