#pragma once

#include <cfloat>

#include "ksubset/core/simd/scalar.hpp"
#include "ksubset/esp/detail/record.hpp"

// The engine: e_k, e_k / e_(k-1) and their derivatives, at the same cost an item for any k.
//  1. Tilt. Let each item succeed by itself with odds exp(x + lambda), where lambda makes k - 1/2
//     successes the mean. Up to a known factor, e_j is then the chance of j successes, and those of
//     k - 1 and k are both large at any spread of the scores (tilt.inc).
//  2. Summarise. Of a long row only the *core* is listed: at most kMostCore items, which hold much
//     of the count's variance. The *tail* enters by a few power sums. A short row is all core.
//  3. Solve. Those chances are Fourier coefficients of the product of (q + p z), and follow from
//     its values at 4 to 13 points of the unit circle, or 23 in double (band.inc, solver.inc).
//  4. Map. A tail item's result is one short polynomial in the variable of the power sums.
//
// Bisection and Newton's method find lambda; at k <= 8, maxima over groups of items replace that
// search. A loss saves the tail's polynomial, so its backward pass is a map over the scores. A
// Hessian product moves the same sums along the tangent, less its mean, which would cost digits.
//
// The .inc files are written for vectors. On the CPU each SIMD lane solves a row, and on the GPU
// each thread does, with the one-lane vectors of core/simd/scalar.hpp. So a row's result depends on
// no other row. A GPU thread reads a whole row of up to 120 items, or 60 in double. A warp or a
// block sums a longer one, and if rows are too few to fill the device, up to 128 blocks share each.

namespace ksubset::detail {

/// What stands for the items outside the core.
enum class Tail : std::uint8_t {
  none,
  odds,       ///< sums of w^m, for k up to kShortTerms, where few items have a large w
  variances,  ///< sums of v^m and (q - p) v^m, with v = p q
};

/// An item is in the core if its v is above this share of the count's variance. The series then
/// err by about kMoments! (2 share)^kMoments, whatever that variance is.
template <class Real>
inline constexpr double kCoreShare = sizeof(Real) == sizeof(float) ? 0.012 : 0.01;
/// The same for Tail::odds: the most that a tail item's odds may be.
template <class Real>
inline constexpr Real kTailOdds = sizeof(Real) == sizeof(float) ? Real{0.25} : Real{0.125};

template <class Real>
KSUBSET_HD double nearest_score(double x) {
  return static_cast<Real>(sizeof(Real) == sizeof(float) ? greater<double>(x, -FLT_MAX) : x);
}

/// What the engine found for one row, and what its objective made of that.
template <class N>
struct SolvedRow {
  Index row;
  RowStart start;
  Index k;
  /// The count of finite scores, or with Tail::odds some bound above k; -1 if the row is unread or
  /// holds NaN or +inf.
  Index finite;
  /// An item's odds are unit * exp(scale * (score - shift)), and the unit is 2^bias.
  double shift;
  double unit;
  double bias;
  /// e_k / e_(k-1) of those odds, for Goal::ratio.
  N ratio;
  double log_partition;
  /// For Goal::ratio, the gradient is -end.label_slope times that of log(ratio).
  RowEnd<N> end;
};

/// From the row's PartitionSums, and the chance of k successes.
template <class N>
KSUBSET_HD double log_partition_of(const SolvedRow<N>& solved, const double (&sums)[3],
                                   double chance) {
  const double missing = static_cast<double>(lesser(solved.k, solved.finite)) - sums[1];
  const double at_threshold = missing == 0 ? 0 : missing * (solved.shift - solved.bias * kLn2);
  return sums[0] + at_threshold + (sums[2] + log(chance));
}

/// Completes a record whose coefficients and first `fixes` fixes are set.
template <class N>
KSUBSET_HD void seal_solved(const Record<double>& record, const SolvedRow<N>& solved,
                            const Scale& scale, bool in_odds, Goal goal, Index fixes) {
  if (solved.end.slope != Slope::regular)
    return record_constant(SoloTeam(), record, solved.end.slope);
  seal_record(record, solved.shift, scale, solved.unit, lesser(fixes, record.shape.fixes - 1),
              solved.start, solved.end);
  if (!in_odds) record.set_series(goal);
}

// clang-format off
namespace scalar {
#include "ksubset/esp/detail/tilt.inc"
#include "ksubset/esp/detail/band.inc"
#include "ksubset/esp/detail/solver.inc"
}  // namespace scalar
// clang-format on

}  // namespace ksubset::detail
