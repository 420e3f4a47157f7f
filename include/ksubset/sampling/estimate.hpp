#pragma once

#include "ksubset/sampling/detail/stratified_estimator.hpp"

// The total of y over all n items, and that estimate's variance, from a sample alone. `values`
// holds y at the sample's indices, and `probability` is the sample's own. Below, z = y /
// probability.
//
// Probabilities of 0 at the end are padding: their values are not read. A NaN gives NaN. Any other
// probability outside (0, 1] throws std::invalid_argument. Sums are in double.

namespace ksubset {
namespace detail {

inline StratifiedEstimator estimator_of(const char* function, const InputRows& values,
                                        const Sample& sample, VarianceMethod method) {
  check_shape(function, "values", values, 1, std::ssize(sample.probability));
  return {function, sample.probability, sample.stratum, method};
}

inline Estimate total_of(const char* function, const InputRows& values, const Sample& sample,
                         VarianceMethod method) {
  const StratifiedEstimator estimator = estimator_of(function, values, sample, method);
  return estimator.total(estimator.items(), [&](Index i) { return values.get(0, i); });
}

template <class Bottom>
Estimate ratio_of(const char* function, const InputRows& top, Bottom bottom, const Sample& sample) {
  const StratifiedEstimator estimator =
      estimator_of(function, top, sample, variance_method(design_of(function, sample)));
  return estimator.ratio(estimator.items(), [&](Index i) { return top.get(0, i); }, bottom);
}

}  // namespace detail

/// The sum of z, or with replacement its mean, from probabilities that `design` drew. The variance
/// estimate is unbiased but for `conditional_poisson`, `systematic` and `pivotal`. For those it is
/// Deville's approximation, which is close for the first, and takes no account of the order that
/// the others follow. O(k). Throws std::invalid_argument for `topk` and `first`.
[[nodiscard]] inline Estimate horvitz_thompson(const InputRows& values,
                                               const InputRows& probability, Design design) {
  const VarianceMethod method = detail::variance_method(design);
  return detail::only_sample("horvitz_thompson", values, probability).estimate(method);
}

/// The same, by the sample's own design. Totals and variances add over its strata. A stratum with
/// one draw left to chance adds (1 - pi) z^2, which errs on the high side.
[[nodiscard]] inline Estimate horvitz_thompson(const InputRows& values, const Sample& sample) {
  const Design design = detail::design_of("horvitz_thompson", sample);
  return detail::total_of("horvitz_thompson", values, sample, detail::variance_method(design));
}

/// The total of `top` over that of `bottom`, with the linearised variance.
[[nodiscard]] inline Estimate estimate_ratio(const InputRows& top, const InputRows& bottom,
                                             const Sample& sample) {
  detail::check_shape("estimate_ratio", "bottom", bottom, 1, std::ssize(sample.probability));
  return detail::ratio_of("estimate_ratio", top, [&](Index i) { return bottom.get(0, i); }, sample);
}

/// The mean of y over all n items: its ratio to the estimated count of items.
[[nodiscard]] inline Estimate estimate_mean(const InputRows& values, const Sample& sample) {
  return detail::ratio_of("estimate_mean", values, [](Index /*item*/) { return 1.0; }, sample);
}

/// The sum of z, with the Sen-Yates-Grundy variance estimate. `joint` is k x k, among the
/// sample's items, and is read above the diagonal; on it stand the probabilities, or zeros. It is
/// unbiased if the design's size is fixed and every pair of the n items can be drawn together: so
/// for `conditional_poisson`, but seldom for `systematic` or `pivotal`. O(k^2).
[[nodiscard]] inline Estimate horvitz_thompson(const InputRows& values,
                                               const InputRows& probability,
                                               const InputRows& joint) {
  return detail::only_sample("horvitz_thompson", values, probability)
      .estimate(VarianceMethod::sen_yates_grundy, joint);
}

/// The same, for a sample by `conditional_poisson` or `uniform`. One by `poisson` keeps its own
/// variance estimate, and any other throws std::invalid_argument.
[[nodiscard]] inline Estimate horvitz_thompson(const InputRows& values, const Sample& sample,
                                               const InputRows& joint) {
  if (!sample.stratum.empty()) detail::fail("horvitz_thompson", "joint does not go with strata");
  const VarianceMethod method = sample.design ? detail::variance_method_with_joint(*sample.design)
                                              : VarianceMethod::sen_yates_grundy;
  return detail::only_sample("horvitz_thompson", values, sample.probability)
      .estimate(method, joint);
}

/// The mean of z over k draws with replacement, repeats included, and its unbiased variance
/// estimate. `probability` is each draw's p. O(k).
[[nodiscard]] inline Estimate hansen_hurwitz(const InputRows& values,
                                             const InputRows& probability) {
  return detail::only_sample("hansen_hurwitz", values, probability)
      .estimate(VarianceMethod::hansen_hurwitz);
}

/// The same. Throws std::invalid_argument for a sample that was drawn without replacement.
[[nodiscard]] inline Estimate hansen_hurwitz(const InputRows& values, const Sample& sample) {
  if (sample.design && !with_replacement(*sample.design)) {
    detail::fail("hansen_hurwitz", "the sample was drawn by '", name(*sample.design),
                 "', without replacement; use horvitz_thompson");
  }
  return detail::total_of("hansen_hurwitz", values, sample, VarianceMethod::hansen_hurwitz);
}

}  // namespace ksubset
