#pragma once

#include <cmath>

#include "ksubset/codec/detail/adaptive_code.hpp"
#include "ksubset/codec/detail/uniform_code.hpp"

namespace ksubset::detail {

/// What a group's parameters are made from. The default is that of no items.
struct GroupStatistics {
  double least = kInf;
  /// NaN counts as infinity.
  double most = -kInf;
  /// For clipping alone: of x - centre, and of its square.
  double sum = 0;
  double squares = 0;

  [[nodiscard]] KSUBSET_HD bool finite() const { return least > -kInf && most < kInf; }

  KSUBSET_HD void merge(const GroupStatistics& other) {
    least = lesser(least, other.least);
    most = greater(most, other.most);
    sum += other.sum;
    squares += other.squares;
  }
};

/// The point about which a group's moments are taken, from its first and last items. A mean far
/// outside the range would cancel the variance. Where these two rule that out, 0 is quicker.
KSUBSET_HD inline double moment_centre(double first, double last) {
  return 64 * fabs(first - last) >= fabs(first) ? 0 : first;
}

/// low and high, or the bias alone.
struct GroupParameters {
  double value[2] = {0, 0};
};

KSUBSET_HD inline GroupParameters fit_parameters(const CodeFormat& format,
                                                 const GroupStatistics& seen, Index count,
                                                 double centre) {
  // Adding 0 makes -0 into 0, so it does not matter which of the two was met first.
  const double least = count == 0 ? 0 : seen.least + 0.0;
  const double most = count == 0 ? 0 : seen.most + 0.0;
  const double magnitude = greater(-least, most);
  if (format.adaptive()) return {{static_cast<double>(AdaptiveCode::bias_for(format, magnitude))}};
  // The squares of doubles beyond these limits are out of range. Those of floats never are.
  if (format.clipping == Clipping::none || !(magnitude > 1e-130 && magnitude < 1e130)) {
    return {{least, most}};
  }
  double middle = 0;
  double spread = seen.squares / static_cast<double>(count);
  if (format.clipping == Clipping::laplace) {
    const double mean = seen.sum / static_cast<double>(count);
    middle = centre + mean;
    spread = greater(spread - unfused_product(mean, mean), 0.0) / 2;
  }
  const double reach = unfused_product(format.clip_factor, sqrt(spread));
  return {
      {lesser(greater(middle - reach, least), most), greater(lesser(middle + reach, most), least)}};
}

}  // namespace ksubset::detail
