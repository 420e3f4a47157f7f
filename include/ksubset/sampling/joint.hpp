#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "ksubset/sampling/detail/designs/all.hpp"
#include "ksubset/sampling/probabilities.hpp"

namespace ksubset {
namespace detail {

/// Whether a design needs code for its joint probabilities. Those of a biased one are products.
template <Design D>
inline constexpr bool kHasPairs =
    traits(D).unbiased && (traits(D).joint == JointProbabilities::with_zeros ||
                           traits(D).joint == JointProbabilities::positive);

inline void check_has_joint(const char* function, Design design) {
  // `check_options` names a value that is no design.
  if (design > kDesigns.back() || traits(design).joint != JointProbabilities::none) return;
  std::string others;
  for (const Design other : kDesigns) {
    if (with_replacement(other) || traits(other).joint != JointProbabilities::none) continue;
    others.append(others.empty() ? "" : " or ").append(name(other));
  }
  fail(function, "design is ", name(design), ", but must be one without replacement, and not ",
       others.c_str());
}

}  // namespace detail

/// out(a, b) = the probability that a sample holds both items[a] and items[b], so that the diagonal
/// holds the inclusion probabilities. Without `items`, out is n x n. The weights are one row, and
/// the design is one without replacement, but not `successive` or `priority`. `systematic` and
/// `pivotal` never draw some pairs. The absolute error is below 1e-9. It allocates O(n) memory, and
/// uses one thread.
inline void joint_probabilities(const InputRows& weights, const SampleOptions& options,
                                const OutputRows& out, VectorView<const Index> items = {},
                                const Execution& execution = {}) {
  using namespace detail;
  const char* function = "joint_probabilities";
  const Design design = options.design;
  const Index n = weights.cols;
  check_weights(function, "weights", weights);
  check_one_row(function, weights);
  check_has_joint(function, design);
  const Index size = items.given() ? items.size : n;
  check_shape(function, "out", out, size, size);
  std::vector<Index> chosen(size);
  for (Index a = 0; a < size; ++a) {
    chosen[a] = items.given() ? items[a] : a;
    if (chosen[a] < 0 || chosen[a] >= n) {
      fail(function, "items[", a, "] is ", chosen[a], ", but must be from 0 to ", n - 1);
    }
  }
  std::vector<double> pi(n);
  run_probabilities(function, weights, options, OutputRows(pi), execution);
  const Index k = options.counts.given() ? options.counts[0] : options.k;
  const Index certain = std::count(pi.begin(), pi.end(), 1.0);
  const bool independent = traits(design).joint == JointProbabilities::products || certain == k ||
                           !(pi[0] >= 0);  // or NaN

  const auto fill = [&](auto&& pair) {
    for (Index a = 0; a < size; ++a) {
      check_interrupt();
      const double first = pi[chosen[a]];
      for (Index b = 0; b < size; ++b) {
        if (chosen[b] < chosen[a]) continue;
        const double second = pi[chosen[b]];
        double both = first * second;
        if (chosen[a] == chosen[b]) {
          both = first;
        } else if (!independent && both > 0 && first < 1 && second < 1) {
          both = std::clamp(pair(a, b), 0.0, lesser(first, second));
        }
        out.set(a, b, both);
        out.set(b, a, both);
      }
    }
  };
  if (independent || k - certain < 2) return fill([](Index, Index) { return 0.0; });
  const JointProblem problem{pi, k, chosen, resolve_path(function, execution.path)};
  with_design(design, [&]<Design D>(DesignTag<D>) {
    if constexpr (kHasPairs<D>) fill(CpuDesign<D>::pairs(problem));
  });
}

}  // namespace ksubset
