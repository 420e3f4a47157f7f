#pragma once

#include <cmath>
#include <type_traits>

#include "ksubset/core/config.hpp"

namespace ksubset::detail {

/// A number with its derivative along one direction. The backward pass, run on these in place of
/// doubles, is the exact double backward.
struct Dual {
  double value;
  double tangent;

  Dual() = default;
  KSUBSET_HD constexpr Dual(double v, double t = 0) : value(v), tangent(t) {}

  KSUBSET_HD friend Dual operator-(Dual a) { return {-a.value, -a.tangent}; }
  KSUBSET_HD friend Dual operator+(Dual a, Dual b) {
    return {a.value + b.value, a.tangent + b.tangent};
  }
  KSUBSET_HD friend Dual operator-(Dual a, Dual b) { return a + -b; }
  KSUBSET_HD friend Dual operator*(Dual a, double b) { return {a.value * b, a.tangent * b}; }
  KSUBSET_HD friend Dual operator*(Dual a, Dual b) {
    return {a.value * b.value, a.tangent * b.value + a.value * b.tangent};
  }
  KSUBSET_HD friend Dual operator/(Dual a, Dual b) {
    const double quotient = a.value / b.value;
    return {quotient, (a.tangent - quotient * b.tangent) / b.value};
  }
  KSUBSET_HD Dual& operator+=(Dual b) { return *this = *this + b; }
};

template <class N>
inline constexpr bool kIsDual = std::is_same_v<N, Dual>;

/// A Dual, or a double that drops the tangent.
template <class N>
KSUBSET_HD N number(double value, [[maybe_unused]] double tangent) {
  if constexpr (kIsDual<N>) {
    return {value, tangent};
  } else {
    return value;
  }
}

KSUBSET_HD inline double value_of(double x) { return x; }
KSUBSET_HD inline double value_of(Dual x) { return x.value; }
KSUBSET_HD inline double tangent_of(double /*x*/) { return 0; }
KSUBSET_HD inline double tangent_of(Dual x) { return x.tangent; }

KSUBSET_HD inline double exp(double x) { return std::exp(x); }
KSUBSET_HD inline double log(double x) { return std::log(x); }
/// For x above -1. It corrects for the rounding of 1 + x, and is several times faster than
/// std::log1p.
KSUBSET_HD inline double log1p(double x) {
  const double sum = 1 + x;
  return std::log(sum) + (x - (sum - 1)) / sum;
}
KSUBSET_HD inline Dual exp(Dual x) {
  const double y = std::exp(x.value);
  return {y, y * x.tangent};
}
KSUBSET_HD inline Dual log(Dual x) { return {std::log(x.value), x.tangent / x.value}; }
KSUBSET_HD inline Dual log1p(Dual x) { return {log1p(x.value), x.tangent / (1 + x.value)}; }

}  // namespace ksubset::detail
