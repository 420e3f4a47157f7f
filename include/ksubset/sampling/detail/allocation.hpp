#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <span>
#include <vector>

#include "ksubset/core/error.hpp"
#include "ksubset/core/half.hpp"
#include "ksubset/core/interrupt.hpp"

// Shares a sample's size among strata.

namespace ksubset::detail {

struct StratumSize {
  /// In any unit that the strata share.
  double weight;
  /// How many of its items can be drawn.
  Index drawable;
};

/// In proportion to the weights, by largest remainder with ties to the earlier stratum. Each gets
/// at least 2 where it has them. None gets more than it has, unless `repeats` and k is more than
/// all.
inline std::vector<Index> allocate(const char* function, std::span<const StratumSize> strata,
                                   Index k, bool repeats) {
  Index least = 0;
  Index most = 0;
  double largest = 0;
  for (const StratumSize& stratum : strata) {
    least += lesser<Index>(stratum.drawable, 2);
    most += stratum.drawable;
    largest = greater(stratum.weight, largest);
  }
  if (k < least) {
    fail(function, "k is ", k, ", but must be at least ", least, ", for 2 items of each of the ",
         strata.size(), " strata; or give each stratum's count");
  }
  if (k > most && (!repeats || most == 0)) {
    fail(function, "k is ", k, ", but only ", most, " of the items can be drawn");
  }
  const auto room = [&](const StratumSize& own) {
    return k > most && own.drawable > 0 ? k : own.drawable;
  };
  const auto quota = [&](const StratumSize& own, double factor) {
    const double share = greater(own.weight / largest, 1e-290);
    return std::clamp(factor * share, static_cast<double>(lesser<Index>(own.drawable, 2)),
                      static_cast<double>(room(own)));
  };
  // The largest factor whose quotas fit, bit by bit.
  std::uint64_t bits = 0;
  for (std::uint64_t bit = std::uint64_t{1} << 62; bit > 0; bit /= 2) {
    check_interrupt();
    const auto factor = bit_cast<double>(bits | bit);
    double sum = 0;
    for (const StratumSize& stratum : strata) sum += quota(stratum, factor);
    if (factor < kInf && sum <= static_cast<double>(k)) bits |= bit;
  }

  Index left = k;
  std::vector<Index> counts;
  std::vector<std::pair<double, Index>> shortfalls;
  for (const StratumSize& stratum : strata) {
    const double own = quota(stratum, bit_cast<double>(bits));
    const auto whole = static_cast<Index>(own);
    // Rounded, so that the last bits of the quotas do not settle a tie.
    const double missing = std::round((static_cast<double>(whole + 1) - own) * 1e8);
    if (whole < room(stratum)) shortfalls.emplace_back(missing, std::ssize(counts));
    counts.push_back(whole);
    left -= whole;
  }
  std::ranges::sort(shortfalls);
  for (Index i = 0; i < left; ++i) ++counts[shortfalls[i].second];
  return counts;
}

/// What `allocate` needs of a stratum, with the same bits in any order and any parts. Each weight
/// is added exactly to the sum of its bin of 32 exponents, and the three highest bins are kept.
struct StratumTally {
  __extension__ using Wide = unsigned __int128;
  static constexpr Index kBins = 3;

  std::array<Wide, kBins> sums{};
  Index top = 0;
  Index positives = 0;
  /// Settles ties, where the order of the strata must not.
  Index least_id = INT64_MAX;

  /// The weight is finite and at least 0.
  void add(double weight, Index id) {
    least_id = lesser(id, least_id);
    if (weight == 0) return;
    const auto bits = bit_cast<Index>(weight);
    const Index exponent = greater<Index>(bits >> 52, 1);
    ++positives;
    add_to(exponent / 32, static_cast<Wide>(bits - ((exponent - 1) << 52)) << (exponent % 32));
  }

  void merge(const StratumTally& other) {
    for (Index below = 0; below < kBins; ++below) add_to(other.top - below, other.sums[below]);
    positives += other.positives;
    least_id = lesser(other.least_id, least_id);
  }

  /// In the unit of bin `unit`, which is at least `top`.
  [[nodiscard]] double weight(Index unit) const {
    double sum = 0;
    for (Index below = kBins; below-- > 0;) {
      sum +=
          std::ldexp(static_cast<double>(sums[below]), static_cast<int>(32 * (top - below - unit)));
    }
    return sum;
  }

 private:
  void add_to(Index bin, Wide amount) {
    for (; top < bin; ++top) sums = {0, sums[0], sums[1]};
    if (top - bin < kBins) sums[top - bin] += amount;
  }
};

inline std::vector<Index> allocate(const char* function, std::span<const StratumTally> tallies,
                                   Index k) {
  std::vector<Index> order(tallies.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](Index h) { return std::pair(tallies[h].least_id, h); });
  Index unit = 0;
  for (const StratumTally& tally : tallies) unit = greater(tally.top, unit);
  std::vector<StratumSize> sizes;
  sizes.reserve(order.size());
  for (const Index h : order) sizes.push_back({tallies[h].weight(unit), tallies[h].positives});
  const std::vector<Index> ordered = allocate(function, sizes, k, false);
  std::vector<Index> counts(order.size());
  for (std::size_t i = 0; i < order.size(); ++i) counts[order[i]] = ordered[i];
  return counts;
}

}  // namespace ksubset::detail
