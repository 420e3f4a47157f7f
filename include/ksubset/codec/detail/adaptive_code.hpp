#pragma once

#include <cmath>
#include <cstdint>

#include "ksubset/codec/quantize_options.hpp"
#include "ksubset/core/half.hpp"

// AdaptivFloat (Tambe et al., DAC 2020). Below the sign, a code holds an exponent E and a mantissa
// M of m bits, and stands for 2^(bias + E) * (1 + M / 2^m). The lowest code is 0 instead.

namespace ksubset::detail {

/// Far beyond any bias at which a code is a finite double other than 0.
inline constexpr int kMostBias = 40000;

/// The codes of one group.
struct AdaptiveCode {
  int bias = 0;
  int mantissa_bits = 0;
  /// The code of the greatest value. The sign is the next bit.
  int top = 1;

  AdaptiveCode() = default;
  KSUBSET_HD AdaptiveCode(const CodeFormat& format, double stored_bias)
      : bias(static_cast<int>(lesser<double>(greater<double>(stored_bias, -kMostBias), kMostBias))),
        mantissa_bits(format.bits - 1 - format.exponent_bits),
        top((1 << (format.bits - 1)) - 1) {}

  /// The bias at which the greatest exponent is that of `magnitude`, or 0 if that is 0.
  KSUBSET_HD static int bias_for(const CodeFormat& format, double magnitude) {
    int exponent = 1;
    if (magnitude > 0 && magnitude < kInf) frexp(magnitude, &exponent);
    return exponent - (1 << format.exponent_bits);
  }

  [[nodiscard]] KSUBSET_HD std::uint32_t encode(double x) const {
    if (!(fabs(x) > 0 && fabs(x) < kInf)) return 0;
    int exponent = 0;
    const int one = 1 << mantissa_bits;
    const double mantissa = frexp(fabs(x), &exponent) * (2 * one);  // from one to below 2 * one
    const int field = exponent - 1 - bias;
    // At most half the least value.
    if (field < -1 || (field <= 0 && mantissa * (field + 2) <= one + 1)) return 0;
    const auto rounded = static_cast<int>((mantissa + 0x1p52) - 0x1p52);
    const int size = field > top / one ? top : lesser(greater((field - 1) * one + rounded, 1), top);
    return static_cast<std::uint32_t>(x < 0 ? size + top + 1 : size);
  }

  [[nodiscard]] KSUBSET_HD double decode(std::uint32_t code) const {
    const int size = static_cast<int>(code) & top;
    if (size == 0) return 0;
    const int exponent = bias + (size >> mantissa_bits);
    const bool normal = exponent > -1023 && exponent < 1024;
    const std::uint64_t sign = static_cast<int>(code) > top ? 0x800 : 0;
    const auto mantissa = static_cast<std::uint64_t>(size & ((1 << mantissa_bits) - 1));
    const auto field = static_cast<std::uint64_t>(normal ? 1023 + exponent : 1023);
    const auto value = bit_cast<double>((sign | field) << 52 | mantissa << (52 - mantissa_bits));
    return normal ? value : ldexp(value, exponent);
  }
};

/// The same codes by integer arithmetic on the leading 32 bits of a normal float or double: the
/// exponent and the mantissa are already side by side, so rounding is an addition and a shift.
struct AdaptiveShifts {
  /// The low bits that a code has no room for.
  int dropped = 0;
  /// What the exponent and the kept mantissa of 2^bias come to.
  std::int32_t origin = 0;
  /// 1 if there is no mantissa, where a tie always rounds to the even 2.
  std::int32_t always_odd = 0;
  /// Magnitudes up to these bits become 0.
  std::int32_t zero_limit = 0;
  /// Those above zero_limit and up to these bits need the definition.
  std::int32_t least_normal = 0;
  std::int32_t top = 0;

  AdaptiveShifts() = default;
  KSUBSET_HD AdaptiveShifts(const AdaptiveCode& code, bool of_double) {
    const int fraction = of_double ? 20 : 23;
    const int infinite = of_double ? 2047 : 255;
    // Past these limits every normal number has the same code, and nothing here overflows.
    const int field = lesser(
        greater(code.bias + infinite / 2, -(code.top >> code.mantissa_bits) - 1), infinite + 1);
    dropped = fraction - code.mantissa_bits;
    origin = field * (1 << code.mantissa_bits);
    always_odd = code.mantissa_bits == 0 ? 1 : 0;
    least_normal = 1 << fraction;
    zero_limit = field < 2          ? 0
                 : field > infinite ? infinite << fraction
                                    : ((field - 1) << fraction) + (1 << dropped);
    top = code.top;
  }

  [[nodiscard]] KSUBSET_HD bool subnormal(std::uint32_t word) const {
    const auto size = static_cast<std::int32_t>(word & 0x7fffffffU);
    return size > zero_limit && size <= least_normal;
  }

  [[nodiscard]] KSUBSET_HD std::uint32_t encode(std::uint32_t word) const {
    const std::uint32_t size = word & 0x7fffffffU;
    const std::uint32_t odd = ((size >> dropped) | static_cast<std::uint32_t>(always_odd)) & 1U;
    const auto kept =
        static_cast<std::int32_t>((size + (1U << (dropped - 1)) - 1 + odd) >> dropped);
    const std::int32_t code = lesser(greater(kept - origin, 1), top) + (size == word ? 0 : top + 1);
    return static_cast<std::int32_t>(size) > zero_limit ? static_cast<std::uint32_t>(code) : 0;
  }
};

}  // namespace ksubset::detail
