#pragma once

#include <cmath>
#include <cstdint>

#include "ksubset/core/error.hpp"
#include "ksubset/core/rows.hpp"
#include "ksubset/sampling/designs.hpp"

// What the CPU and GPU samplers are asked, and where they answer. With p the weights over their
// sum, mixed with the floor epsilon, pi = min(1, c * p), where c makes the pi sum to k.

namespace ksubset {

struct SampleOptions {
  /// From 0 to n, or any count with replacement.
  Index k = 1;
  Design design = Design::systematic;
  /// From 0 to 1: p = (1 - epsilon) * w / sum(w) + epsilon / n. Above 0, zero weights can be drawn,
  /// and weights that are all 0 count as equal.
  double epsilon = 0;
  /// If false, every drawn item has scale 1.
  bool scaled = true;
  /// If true, no weights are an error. All zeros count as equal. With fewer than k positive ones,
  /// the sample is those and the first zeros, at probability 1. A row with a negative or non-finite
  /// weight gives indices in range, and NaN for their probabilities and scales.
  bool lenient = false;
  /// If given, each row's own count, from 0 to k, in the memory where the weights are.
  VectorView<const Index> counts{};
};

struct AdaptiveOptions {
  /// From 0 to 1: how much of a row's total its largest weights must hold.
  double share = 0.9;
  Index min_k = 1;
  /// If true, all zeros count as equal, and a row with a negative or non-finite weight counts n.
  bool lenient = false;
};

/// Why a row has no sample. The CPU throws; the GPU sets these bits in the caller's status word.
enum class SampleFault : std::uint8_t {
  none = 0,
  bad_weight = 1,  ///< a weight is negative or not finite, or a logit is NaN or +inf
  too_few = 2,     ///< fewer than k items can be drawn
  bad_count = 4,   ///< the row's own count is not from 0 to k
};

/// A row for each sample, and `sample_width` columns or more. Indices ascend, repeats included. The
/// columns after a sample's end hold index -1, probability 0 and scale 0. Only `index` is needed.
struct SampleOutputs {
  IndexOutputRows index;
  /// pi; with replacement, a draw's p; for `successive` and `priority`, the probability given the
  /// other items' keys.
  OutputRows probability{};
  /// 1 / pi; with replacement, 1 / (k * p).
  OutputRows scale{};
  /// The count of each row's sample.
  VectorView<Index> size{};
};

/// The columns that a sample from n items needs: k, except for `poisson`, whose sample is longer
/// than this less than once in 1e30 draws.
[[nodiscard]] KSUBSET_HD inline Index sample_width(Design design, Index n, Index k) {
  if (traits(design).fixed_size || k <= 0 || k >= n) return k;
  // Bernstein's inequality, with a variance of at most k.
  return detail::lesser(n, k + 48 + static_cast<Index>(12 * std::sqrt(static_cast<double>(k))));
}

/// The largest k with k / n <= ratio in double, so that 0.29 of 100 is 29. It is then raised to
/// `min_k` and capped at n. Throws std::invalid_argument unless all three are at least 0.
[[nodiscard]] inline Index count_from_ratio(Index n, double ratio, Index min_k = 1) {
  if (n < 0) detail::fail("count_from_ratio", "n is ", n, ", but must be at least 0");
  if (!(ratio >= 0))
    detail::fail("count_from_ratio", "ratio is ", ratio, ", but must be at least 0");
  if (min_k < 0) detail::fail("count_from_ratio", "min_k is ", min_k, ", but must be at least 0");
  if (ratio >= 1 || n == 0) return n;
  const auto total = static_cast<double>(n);
  auto k = static_cast<Index>(ratio * total);
  while (k < n && static_cast<double>(k + 1) / total <= ratio) ++k;
  while (static_cast<double>(k) / total > ratio) --k;
  return detail::lesser(detail::greater(k, min_k), n);
}

}  // namespace ksubset
