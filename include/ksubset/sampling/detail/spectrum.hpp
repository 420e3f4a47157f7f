#pragma once

#include <cmath>

#include "ksubset/sampling/detail/chances.hpp"

// Conditional Poisson sampling is independent trials with given odds, given that k succeed. The
// chance of j successes is the symmetric polynomial e_j of the odds, over a constant, and so a
// coefficient of the product of (q + p z). When the mean count is near k, the coefficients near k
// follow from that product's values at a few points z of the unit circle: the trapezoid rule on
// Cauchy's integral needs only as many points as the count's band is wide, and the product is
// negligible at all but some 13 of them (32 at most). So marginals cost O(n), whatever k is.

namespace ksubset::detail {

/// The odds of an item that is certain. Those of one that is never drawn are 0.
inline constexpr double kCertainOdds = 0x1p400;

KSUBSET_HD inline double odds_of_chance(double chance) {
  if (chance < 0x1p-400) return 0;
  return chance > 1 - 0x1p-48 ? kCertainOdds : chance / (1 - chance);
}

/// `pivot` is the k-th largest logit. A gap above 200 counts as 200, which no double can tell.
KSUBSET_HD inline double odds_of_logit(double logit, double pivot) {
  return logit == -kInf ? 0 : exp(greater(lesser(logit - pivot, 200.0), -200.0));
}

struct Complex {
  double re = 1;
  double im = 0;

  KSUBSET_HD Complex operator*(const Complex& other) const {
    return {re * other.re - im * other.im, re * other.im + im * other.re};
  }
};

/// Of the count of successes.
struct Moments {
  double mean = 0;
  double variance = 0;

  KSUBSET_HD static Moments of(double odds) {
    const double q = 1 / (1 + odds);
    return {odds * q, odds * q * q};
  }
  KSUBSET_HD Moments operator+(const Moments& other) const {
    return {mean + other.mean, variance + other.variance};
  }
};

/// A factor on all odds, which changes no sample's chance, that brings the mean count near k.
/// The k-th largest odds are 1, and `moments(factor)` is a pass over the row.
template <class Pass>
KSUBSET_HD double centring_factor(Index n, Index k, Pass moments) {
  const auto wanted = static_cast<double>(k);
  double high = log(static_cast<double>(n)) + 3;
  double low = -high;
  for (double t = 0;;) {
    const Moments count = moments(exp(t));
    const double gap = wanted - count.mean;
    if (gap * gap < 0.05 * (1 + count.variance) || high - low < 1e-9) return exp(t);
    (gap > 0 ? low : high) = t;
    // Newton's step on the logarithm of the mean, kept to the inner part of the bracket.
    t += log(wanted / count.mean) * count.mean / count.variance;
    const double margin = (high - low) * 1e-3;
    if (!(t > low + margin && t < high - margin)) t = (low + high) / 2;
  }
}

inline constexpr int kMostPoints = 32;

/// The points exp(2 pi i m / period), for m from 1 to `count`. The one at m = 0 needs no work, and
/// those below the axis mirror these. What is left out is below 1e-17.
struct Circle {
  Index period;  ///< odd, so that q + p z is never 0
  int count;

  KSUBSET_HD Circle(const Moments& moments, Index n, Index k) {
    const double d = moments.variance;
    const double band = 16 + sqrt(178 + 80 * d) + fabs(moments.mean - static_cast<double>(k));
    period = lesser(static_cast<Index>(band), n + 1) | 1;
    // With two items left out, the product's size is at most exp(-(d - 1/2) (1 - cos angle)).
    const double reach = d > 20.5 ? acos(1 - 40 / (d - 0.5)) / kTurn : 0.5;
    const auto wanted = static_cast<Index>(reach * static_cast<double>(period)) + 1;
    count = static_cast<int>(lesser<Index>(lesser(wanted, period / 2), kMostPoints));
  }

  /// The point of any m.
  [[nodiscard]] KSUBSET_OUTLINE KSUBSET_HD Complex point(Index m) const {
    const double angle = kTurn * static_cast<double>(m % period) / static_cast<double>(period);
    return {cos(angle), sin(angle)};
  }

 private:
  static constexpr double kTurn = 6.283185307179586;
};

/// With one item left out, the chances that the others have k and k - 1 successes, times a
/// constant.
struct Others {
  double full;
  double short_by_one;
};

/// The terms of the trapezoid rule at one point z.
struct Harmonic {
  Complex z;
  Complex term;  ///< twice the product of (q + p z), over z^k
  double below;  ///< the real part of term * z
  double above;  ///< the real part of term / z

  Harmonic() = default;
  KSUBSET_HD Harmonic(const Circle& circle, int m, Complex product, Index k)
      : z(circle.point(m)),
        term(Complex{2, 0} * product * circle.point(-m * (k % circle.period))),
        below(term.re * z.re - term.im * z.im),
        above(term.re * z.re + term.im * z.im) {}
};

KSUBSET_HD inline Complex trial_factor(double odds, Complex z) {
  const double q = 1 / (1 + odds);
  return {q + odds * q * z.re, odds * q * z.im};
}

KSUBSET_HD inline Others others_of(double odds, const Harmonic* harmonics, int count) {
  const double q = 1 / (1 + odds);
  const double p = odds * q;
  double level = 1;
  double below = 1;
  double above = 1;
  for (int m = 0; m < count; ++m) {
    const Harmonic& harmonic = harmonics[m];
    const double share = 1 / (1 + p * q * (2 * harmonic.z.re - 2));  // 1 / |q + p z|^2
    level += share * harmonic.term.re;
    below += share * harmonic.below;
    above += share * harmonic.above;
  }
  return {greater(q * level + p * above, 1e-100), greater(q * below + p * level, 1e-100)};
}

KSUBSET_HD inline double marginal_of(double odds, const Harmonic* harmonics, int count) {
  const Others others = others_of(odds, harmonics, count);
  return odds * others.short_by_one / (odds * others.short_by_one + others.full);
}

/// How far a fit's marginals are from their targets, at the worst item.
struct Misfit {
  double absolute = 0;
  double relative = 0;

  KSUBSET_HD Misfit operator+(const Misfit& other) const {
    return {greater(absolute, other.absolute), greater(relative, other.relative)};
  }
};

/// A fit multiplies each item's odds by (r + b) / (1 + r b), where r is its target odds over those
/// of its marginal. Without the damping b, a sample with little freedom would swing for ever.
KSUBSET_HD inline double fit_damping(const Moments& moments) {
  return 1 / (1 + 4 * greater(2 * moments.variance, 1.0));
}

KSUBSET_HD inline Misfit refit(double& odds, double target, const Others& others, double damping) {
  if (target == 0 || target == kCertainOdds) return {};
  const double wanted = target * others.full;
  const double reached = odds * others.short_by_one;
  const double relative = fabs(wanted - reached) / ((reached + others.full) * target);
  odds *= (wanted + damping * reached) / (reached + damping * wanted);
  return {relative * lesser(target, 1.0), relative};
}

/// Repeats `step()`, which refits every item and returns the Misfit that it found. The targets sum
/// to k only to rounding, so in a sample with next to no freedom the relative error has a floor.
template <class Step>
KSUBSET_HD void fit_until_settled(Step step) {
  double before = kInf;
  for (int round = 0; round < 200; ++round) {
    const Misfit misfit = step();
    if (misfit.relative < 1e-11) return;
    if (misfit.absolute < 1e-11 && misfit.relative > 0.9 * before) return;
    before = misfit.relative;
  }
}

}  // namespace ksubset::detail
