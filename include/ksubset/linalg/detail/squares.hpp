#pragma once

#include <cfloat>
#include <cmath>

#include "ksubset/core/config.hpp"

namespace ksubset::detail {

/// Finite numbers that overflowed stay finite, and NaN stays NaN.
KSUBSET_HD inline double saturate(double x) { return x > DBL_MAX ? DBL_MAX : x; }

/// A sum of squares at three scales, of which one has neither overflowed nor lost bits to underflow
/// (after Blue, TOMS 1978, but with no branch).
template <class Real>
struct Squares {
  static constexpr bool kFloat = sizeof(Real) == sizeof(float);
  static constexpr Real kUp = static_cast<Real>(kFloat ? 0x1p90 : 0x1p600);
  static constexpr Real kDown = 1 / kUp;
  static constexpr Real kLeast = static_cast<Real>(kFloat ? 0x1p-80 : 0x1p-900);
  static constexpr Real kMost = static_cast<Real>(kFloat ? FLT_MAX : DBL_MAX);

  Real plain = 0;
  Real raised = 0;
  Real lowered = 0;

  KSUBSET_HD void add(Real x) {
    plain += x * x;
    raised += (x * kUp) * (x * kUp);
    lowered += (x * kDown) * (x * kDown);
  }

  /// What the numbers were multiplied by in the sum that can be trusted.
  [[nodiscard]] KSUBSET_HD Real factor() const {
    return plain < kLeast ? kUp : plain > kMost ? kDown : 1;
  }
  /// That sum, or NaN if a number was not finite.
  [[nodiscard]] KSUBSET_HD double sum() const {
    const Real trusted = plain < kLeast ? raised : plain > kMost ? lowered : plain;
    return trusted <= kMost ? trusted : kNaN;
  }
  [[nodiscard]] KSUBSET_HD double norm() const { return saturate(std::sqrt(sum()) / factor()); }
};

}  // namespace ksubset::detail
