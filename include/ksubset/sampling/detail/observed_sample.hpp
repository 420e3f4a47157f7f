#pragma once

#include <cmath>
#include <utility>

#include "ksubset/core/error.hpp"
#include "ksubset/core/interrupt.hpp"
#include "ksubset/core/rows.hpp"
#include "ksubset/sampling/drawn_sample.hpp"

// The formulas of estimate.hpp, for one sample or one stratum.

namespace ksubset {

struct Estimate {
  /// Or the mean or the ratio, where that was asked for.
  double total = 0;
  /// 0 if every item was certain. NaN if a design of fixed size left fewer than two draws to
  /// chance, which show no spread. Infinite for one `successive` or `priority` draw, as the true
  /// variance is.
  double variance = 0;
  VarianceMethod method = VarianceMethod::deville;

  /// NaN for a negative variance, which Sen-Yates-Grundy can give where pi_ij > pi_i pi_j.
  [[nodiscard]] double standard_error() const { return std::sqrt(variance); }

  /// The low and the high end of the normal confidence interval, at a level between 0 and 1.
  [[nodiscard]] std::pair<double, double> interval(double level = 0.95) const {
    if (!(level > 0 && level < 1)) {
      detail::fail("interval", "level is ", level, ", but must be between 0 and 1");
    }
    double quantile = 0;
    for (int exponent = 3; exponent > -53; --exponent) {
      const double tried = quantile + std::ldexp(1.0, exponent);
      if (std::erfc(tried / std::sqrt(2.0)) >= 1 - level) quantile = tried;
    }
    return {total - quantile * standard_error(), total + quantile * standard_error()};
  }
};

namespace detail {

/// The variance estimate that needs no joint probabilities.
inline VarianceMethod variance_method(Design design) {
  if (!is_unbiased(design)) {
    fail("horvitz_thompson", "design is '", name(design),
         "', which leaves items no probability, so its sample gives no estimate of a total");
  }
  return traits(design).variance;
}

/// The variance estimate of a design whose joint probabilities are given.
inline VarianceMethod variance_method_with_joint(Design design) {
  const VarianceMethod method = variance_method(design);
  const JointProbabilities joint = traits(design).joint;
  if (joint == JointProbabilities::with_zeros) {
    fail("horvitz_thompson", "design is '", name(design),
         "', which seldom lets every pair be drawn together, as an estimate from joint needs. "
         "Leave joint out, or if every pair can be, pass the bare probabilities with it");
  }
  if (joint == JointProbabilities::none) {
    fail("horvitz_thompson", "design is '", name(design),
         "', whose variance estimate is exact without joint; leave that out");
  }
  return joint == JointProbabilities::positive ? VarianceMethod::sen_yates_grundy : method;
}

inline Design design_of(const char* function, const Sample& sample) {
  if (!sample.design) {
    fail(function, "the sample has no design, and no formula is right for all; set sample.design");
  }
  return *sample.design;
}

/// What a variance takes from a sample's probabilities alone. Below, c = 1 - pi.
struct SampleFacts {
  Index size = 0;
  Index uncertain = 0;
  /// The sum of c, and of its products in pairs.
  double slack = 0;
  double pairs = 0;

  void add(double p) {
    ++size;
    uncertain += p != 1 ? 1 : 0;
    pairs += (1 - p) * slack;
    slack += 1 - p;
  }
};

/// One row of values and probabilities, checked, and without its padding.
class ObservedSample {
 public:
  ObservedSample(const char* function, const InputRows& values, const InputRows& probability,
                 Index row)
      : function_(function), values_(values), probability_(probability), row_(row) {
    check_shape(function, "probability", probability, probability.rows, probability.cols);
    check_shape(function, "values", values, probability.rows, probability.cols);
    size_ = probability.cols;
    while (size_ > 0 && probability_at(size_ - 1) == 0) --size_;
    for (Index i = 0; i < size_; ++i) {
      check_interrupt_every<65536>(i);
      const double p = probability_at(i);
      if (p <= 0 || p > 1) refuse(i, "probabilities must be above 0 and at most 1");
      own_.add(p);
      sum_ += expanded(i);
    }
    whole_ = own_;
  }

  [[nodiscard]] Index size() const { return size_; }

  /// Takes these items for a part of a sample, whose other items have the value 0. A stratum with
  /// one draw left to chance shows no spread, and must not make the whole variance NaN. It adds
  /// (1 - pi) z^2, which errs on the high side.
  ObservedSample& within(const SampleFacts& whole, bool is_stratum) {
    whole_ = whole;
    in_stratum_ = is_stratum;
    return *this;
  }

  /// `joint` is read for sen_yates_grundy alone.
  [[nodiscard]] Estimate estimate(VarianceMethod method, const InputRows& joint = {}) const {
    const bool averaged = method == VarianceMethod::hansen_hurwitz && size_ > 0;
    const double total = averaged ? sum_ / static_cast<double>(whole_.size) : sum_;
    const double spread = variance(method, joint);
    return {total, std::isfinite(total) ? spread : kNaN, method};
  }

 private:
  [[nodiscard]] double probability_at(Index i) const { return probability_.get(row_, i); }
  [[nodiscard]] double expanded(Index i) const { return values_.get(row_, i) / probability_at(i); }

  [[noreturn]] void refuse(Index i, const char* rule) const {
    const std::string row = probability_.rows > 1 ? std::to_string(row_) + ", " : "";
    fail(function_, "probability[", row.c_str(), i, "] is ", probability_at(i), ", but ", rule);
  }

  [[nodiscard]] double variance(VarianceMethod method, const InputRows& joint) const {
    if (method == VarianceMethod::poisson) return independent();
    if (method == VarianceMethod::uniform) check_equal_probabilities();
    if (method == VarianceMethod::sen_yates_grundy) {
      check_shape(function_, "joint", joint, probability_.cols, probability_.cols);
    }
    if (size_ == 0) return kNaN;
    if (whole_.uncertain == 0) return 0;
    if (method == VarianceMethod::successive || method == VarianceMethod::priority) {
      return whole_.size == 1 ? kInf : independent();
    }
    if (whole_.uncertain == 1) return in_stratum_ ? independent() : kNaN;
    if (method == VarianceMethod::hansen_hurwitz) return among_draws();
    return method == VarianceMethod::sen_yates_grundy ? among_pairs(joint) : deville();
  }

  void check_equal_probabilities() const {
    for (Index i = 1; i < size_; ++i) {
      if (std::abs(probability_at(i) - probability_at(0)) > 0)
        refuse(i, "those of a uniform sample are all equal");
    }
  }

  [[nodiscard]] double independent() const {
    double sum = 0;
    for (Index i = 0; i < size_; ++i) sum += (1 - probability_at(i)) * expanded(i) * expanded(i);
    return sum;
  }

  [[nodiscard]] double among_draws() const {
    const auto draws = static_cast<double>(whole_.size);
    const double mean = sum_ / draws;
    double sum = static_cast<double>(whole_.size - size_) * mean * mean;
    for (Index i = 0; i < size_; ++i) {
      const double gap = expanded(i) - mean;
      sum += gap * gap;
    }
    return sum / (draws * (draws - 1));
  }

  /// With c = 1 - pi and a = c / sum(c): the sum of c (z - sum(a z))^2, over 1 - sum(a^2). At equal
  /// pi this is the exact form for `uniform`.
  [[nodiscard]] double deville() const {
    double centre = 0;
    for (Index i = 0; i < size_; ++i) centre += (1 - probability_at(i)) * expanded(i);
    centre /= whole_.slack;
    double sum = greater(whole_.slack - own_.slack, 0.0) * centre * centre;
    for (Index i = 0; i < size_; ++i) {
      const double gap = expanded(i) - centre;
      sum += (1 - probability_at(i)) * gap * gap;
    }
    // 1 - sum(a^2) cancels if one c is most of their sum. The sum over pairs does not.
    return sum * (whole_.slack * whole_.slack / (2 * whole_.pairs));
  }

  [[nodiscard]] double among_pairs(const InputRows& joint) const {
    double sum = 0;
    double dependence = 0;
    double slack = 0;
    for (Index i = 0; i < size_; ++i) {
      const double p = probability_at(i);
      const double z = expanded(i);
      check_interrupt_every<64>(i);
      // A certain item's terms are 0 but for rounding, which its large value would magnify.
      if (p == 1) continue;
      if (const double own = joint.get(i, i); own != 0 && std::abs(own - p) > 1e-2 * p) {
        fail(function_, "joint[", i, ", ", i, "] is ", own, ", but that item's probability is ", p,
             "; joint must be of the same weights, k and epsilon, and in the sample's order");
      }
      for (Index j = i + 1; j < size_; ++j) {
        const double q = probability_at(j);
        if (q == 1) continue;
        const double both = joint.get(i, j);
        if (both <= 0 || both > 1) {
          fail(function_, "joint[", i, ", ", j, "] is ", both,
               ", but that of a drawn pair must be above 0 and at most 1");
        }
        const double gap = z - values_.get(row_, j) / q;
        const double factor = p * q / both - 1;
        sum += factor * gap * gap;
        dependence += std::abs(factor);
        slack += (1 - p) * (1 - q);
      }
    }
    // At a fixed size their ratio is about 1 / k or more. Rounding to float leaves less than this.
    if (dependence < 2e-6 * slack) {
      fail(function_,
           "joint is that of items drawn independently, for which this formula gives no "
           "variance; pass the Sample, or the design 'poisson'");
    }
    return sum;
  }

  const char* function_;
  InputRows values_;
  InputRows probability_;
  Index row_;
  Index size_ = 0;
  SampleFacts own_;
  SampleFacts whole_;
  bool in_stratum_ = false;
  double sum_ = 0;
};

inline ObservedSample only_sample(const char* function, const InputRows& values,
                                  const InputRows& probability) {
  if (probability.rows != 1) {
    fail(function, "probability has ", probability.rows, " rows, but must be one sample");
  }
  return {function, values, probability, 0};
}

}  // namespace detail

}  // namespace ksubset
