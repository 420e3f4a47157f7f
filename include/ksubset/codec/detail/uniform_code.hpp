#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

#include "ksubset/codec/quantize_options.hpp"
#include "ksubset/core/random.hpp"

// The uniform schemes are defined in double, where the difference of two floats cannot overflow and
// a tie is a tie. The kernels work in float, on a lower and an upper bound of the code. The two
// agree for nearly every item, and the rest go through the definition. So no instruction set, and
// no fusing of a multiplication with an addition, can change a code.

namespace ksubset::detail {

inline constexpr float kFloatInf = std::numeric_limits<float>::infinity();

/// a * b, rounded before anything is added to it.
KSUBSET_HD inline double unfused_product(double a, double b) {
#ifdef __CUDA_ARCH__
  return __dmul_rn(a, b);
#else
  double product = a * b;
#ifdef __x86_64__
  asm("" : "+x"(product));
#else
  asm("" : "+m"(product));
#endif
  return product;
#endif
}

/// Stochastic rounding takes 16 bits an item, lowest first, so a Philox block serves this many.
inline constexpr Index kDrawsPerBlock = 8;
inline constexpr float kDrawUnit = 0x1p-16F;

KSUBSET_HD inline std::uint32_t draw_of(const RandomBlock& block, int item) {
  return block.word[item / 2] >> (item % 2 * 16) & 0xffffU;
}

/// The codes of one group, from `low` to `high`.
struct UniformCode {
  double low = 0;
  double high = 0;
  /// 1, but smaller where doubles are so large that their range times `steps` could overflow.
  double shrink = 1;
  double steps = 1;
  double per_step = 1;
  std::uint32_t top = 1;
  QuantizeScheme scheme = QuantizeScheme::nearest;

  UniformCode() = default;
  KSUBSET_HD UniformCode(const CodeFormat& format, double from, double to)
      : low(from + 0.0),  // not -0
        high(to + 0.0),
        shrink(greater(-from, to) > 0x1p1000 ? 0x1p-32 : 1),
        steps((1 << format.bits) - (format.scheme == QuantizeScheme::floor ? 0 : 1)),
        per_step(1 / steps),
        top((1U << format.bits) - 1),
        scheme(format.scheme) {}

  [[nodiscard]] KSUBSET_HD std::uint32_t encode(double x, std::uint32_t draw) const {
    if (!(x > low)) return 0;
    if (!(x < high)) return low < high ? top : 0;
    const double start = unfused_product(low, shrink);
    double t =
        (unfused_product(x, shrink) - start) * steps / (unfused_product(high, shrink) - start);
    if (scheme == QuantizeScheme::nearest) t = (t + 0x1p52) - 0x1p52;
    if (scheme == QuantizeScheme::stochastic) t += (draw + 0.5) * kDrawUnit;
    return static_cast<std::uint32_t>(lesser<double>(t, top));
  }

  [[nodiscard]] KSUBSET_HD bool ends_are_floats() const {
    return greater(-low, high) <= 0x1.fffffep127 && static_cast<float>(low) == low &&
           static_cast<float>(high) == high;
  }

  /// The value of a code. If the ends are floats, both products are exact, and rounding
  /// the result to float gives what rounding `decode` does.
  [[nodiscard]] KSUBSET_HD double between(double code) const {
    return (unfused_product(low * shrink, steps - code) + unfused_product(high * shrink, code)) *
           per_step;
  }

  [[nodiscard]] KSUBSET_HD double decode(std::uint32_t code) const {
    if (code == 0) return low;
    if (code == steps) return high;
    const double value = shrink == 1 ? between(code) : between(code) * 0x1p32;
    return lesser(greater(value, low), high);
  }
};

/// For d = x - low in float, with x from low to high, the code is at least the integer part of
/// d * scale[0] + offset[0] and at most that of d * scale[1] + offset[1], each capped at the top
/// code. Stochastic rounding adds draw * kDrawUnit to both offsets.
struct UniformBounds {
  float scale[2] = {0, 0};
  float offset[2] = {0, 0};
  /// False where the range is too wide or too narrow for float.
  bool usable = false;

  UniformBounds() = default;
  KSUBSET_HD explicit UniformBounds(const UniformCode& code) {
    const double range = code.high - code.low;
    usable = range == 0 || (range > 0x1p-100 && range < 0x1p100);
    if (!usable || range == 0) return;
    // The scale, d and their product are each rounded by at most 2^-24. Rounding the sum can carry
    // it up to an integer, but not down past one.
    const double exact = code.steps / range;
    scale[0] = static_cast<float>(exact * (1 - 4.01 * 0x1p-24));
    scale[1] = static_cast<float>(exact * (1 + 3.01 * 0x1p-24));
    if (code.scheme == QuantizeScheme::floor) return;
    const float middle = code.scheme == QuantizeScheme::nearest ? 0.5F : kDrawUnit / 2;
    offset[0] = middle - 0x1p-23F;
    offset[1] = middle;
  }
};

}  // namespace ksubset::detail
