#pragma once

#include <algorithm>
#include <numeric>
#include <span>
#include <vector>

#include "ksubset/sampling/detail/observed_sample.hpp"
#include "ksubset/sampling/strata.hpp"

namespace ksubset::detail {

/// Totals and ratios over a sample that may have strata, or over a domain: some of its items.
/// Totals and variances add over the strata. An estimate costs as much as its domain has items.
class StratifiedEstimator {
 public:
  /// `stratum` has a label for each item, or is empty.
  StratifiedEstimator(const char* function, const InputRows& probability,
                      VectorView<const Index> stratum, VarianceMethod method)
      : function_(function),
        probability_(probability),
        strata_(stratum),
        method_(method),
        facts_(greater<Index>(strata_.size(), 1)) {
    if (stratum.size != 0 && stratum.size != probability.cols) {
      fail(function, "the sample has ", probability.cols, " items, but ", stratum.size, " strata");
    }
    const Index size = only_sample(function, probability, probability).size();
    for (Index i = 0; i < size; ++i) facts_[stratum_of(i)].add(probability.get(0, i));
    items_.resize(size);
    std::iota(items_.begin(), items_.end(), 0);
    if (strata_.size() < 2) return;
    std::ranges::sort(items_, {}, [this](Index i) { return std::pair(strata_[i], i); });
  }

  /// All, stratum by stratum. A domain's must keep that order.
  [[nodiscard]] const std::vector<Index>& items() const { return items_; }

  /// Of `value(item)`.
  template <class Value>
  [[nodiscard]] Estimate total(std::span<const Index> domain, Value value) const {
    Estimate sum{0, items_.empty() && method_ != VarianceMethod::poisson ? kNaN : 0, method_};
    std::vector<double> values;
    std::vector<double> chances;
    for (std::size_t i = 0; i < domain.size(); values.clear(), chances.clear()) {
      const Index h = stratum_of(domain[i]);
      for (; i < domain.size() && stratum_of(domain[i]) == h; ++i) {
        values.push_back(value(domain[i]));
        chances.push_back(probability_.get(0, domain[i]));
      }
      const Estimate own = ObservedSample(function_, values, chances, 0)
                               .within(facts_[h], strata_.size() > 0)
                               .estimate(method_);
      sum.total += own.total;
      sum.variance += own.variance;
    }
    return sum;
  }

  /// The variance is the linearised one: that of the total of top - ratio * bottom, over the square
  /// of the bottom's total.
  template <class Top, class Bottom>
  [[nodiscard]] Estimate ratio(std::span<const Index> domain, Top top, Bottom bottom) const {
    const double divisor = total(domain, bottom).total;
    const double quotient = total(domain, top).total / divisor;
    const auto residual = [&](Index i) { return (top(i) - quotient * bottom(i)) / divisor; };
    const auto is_used = [&](Index i) { return top(i) != 0 || bottom(i) != 0; };
    // One item's residual is 0, which shows nothing of the spread.
    const bool alone = std::ranges::count_if(domain, is_used) == 1 &&
                       probability_.get(0, *std::ranges::find_if(domain, is_used)) < 1;
    return {quotient, alone ? kNaN : total(domain, residual).variance, method_};
  }

 private:
  [[nodiscard]] Index stratum_of(Index item) const {
    return strata_.size() > 0 ? strata_[item] : 0;
  }

  const char* function_;
  InputRows probability_;
  Strata strata_;
  VarianceMethod method_;
  std::vector<SampleFacts> facts_;
  std::vector<Index> items_;
};

}  // namespace ksubset::detail
