#pragma once

#include <cmath>

#include "ksubset/core/dual.hpp"
#include "ksubset/sampling/detail/draws.hpp"
#include "ksubset/sampling/detail/radix_select.hpp"
#include "ksubset/sampling/detail/row_problem.hpp"

namespace ksubset::detail {

/// Each item arrives at a random time over its rate, and the first k are the sample. The time is
/// exponential for `successive`, and uniform for `priority`. Rates span all of a double's range and
/// times more, so a time is held as a Key: the bits of a double with a twelfth bit of exponent,
/// inverted so that the earliest is the largest.
template <Design D>
struct Race {
  /// An item that fails its trial under these arrives after `horizon()`, since u <= -log(1 - u).
  Inclusion pi;

  static constexpr Key kNever = 0;

  /// The count that `pi` must sum to for k + 1 items to arrive within the horizon, but for a
  /// shortfall of 3 standard deviations. 1 - exp(-x) is at least 0.63 min(x, 1).
  KSUBSET_HD static Index candidates(Index k) {
    return 8 * (k + 8 + 3 * static_cast<Index>(sqrt(static_cast<double>(k)))) / 5;
  }

  [[nodiscard]] KSUBSET_HD Key horizon() const {
    if (pi.saturated()) return kNever;
    return time(pi.factor, pi.floor > 0 ? 0 : ilogb(pi.unit));
  }

  /// `fine` is `draws.aside(0)`.
  [[nodiscard]] KSUBSET_HD Key arrival(const Draws& draws, const Draws& fine, Index item,
                                       double w) const {
    return arrival(draws.word(item), fine.word(item), w);
  }

  [[nodiscard]] KSUBSET_HD Key arrival(std::uint32_t word, std::uint32_t fine, double w) const {
    const double low = static_cast<double>(fine) + 0.5;
    const double uniform = (static_cast<double>(word) + low * 0x1p-32) * 0x1p-32;
    const double wait = kUniform ? uniform : -detail::log1p(-lesser(uniform, 1 - 0x1p-53));
    const Binary speed = rate(w);
    return time(wait / speed.mantissa, -speed.exponent);
  }

  /// With no floor, an item whose weight is below this times its word arrives after `cutoff`.
  [[nodiscard]] static double weight_per_word(Key cutoff) {
    const Binary limit = Binary::of(~cutoff, kShift);
    const double level = std::ldexp((1 - 0x1p-40) / limit.mantissa, -limit.exponent - 32);
    return cutoff == kNever || level < 0x1p-1000 ? 0 : lesser(level, 0x1p1023);
  }

  /// The probability of arriving before `cutoff`.
  [[nodiscard]] KSUBSET_HD double probability(double w, Key cutoff) const {
    if (cutoff == kNever) return 1;
    const Binary speed = rate(w);
    const Binary limit = Binary::of(~cutoff, kShift);
    const int exponent = greater(lesser(speed.exponent + limit.exponent, 10), -1022);
    const double exposure = speed.mantissa * limit.mantissa * power_of_two(exponent);
    return kUniform ? lesser(exposure, 1.0) : -expm1(-exposure);
  }

 private:
  static constexpr bool kUniform = D == Design::priority;
  static constexpr int kShift = 1300;  ///< added to the exponent of a time

  struct Binary {
    double mantissa;  ///< from 1 to 2
    int exponent;

    KSUBSET_HD static Binary of(std::uint64_t bits, int shift) {
      return {bit_cast<double>((bits << 12 >> 12) | bit_cast<std::uint64_t>(1.0)),
              static_cast<int>(bits >> 52) - 1023 - shift};
    }
  };

  /// With no floor, a size may overflow or vanish, so the weight stands for it.
  [[nodiscard]] KSUBSET_HD Binary rate(double w) const {
    const double x = pi.floor > 0 ? pi.size(w) : w;
    const bool denormal = x < 0x1p-1022;
    return Binary::of(bit_cast<std::uint64_t>(denormal ? x * 0x1p64 : x), denormal ? 64 : 0);
  }

  KSUBSET_HD static Key time(double x, int exponent) {
    return ~(bit_cast<Key>(x) + (static_cast<Key>(exponent + kShift) << 52));
  }
};

/// The probability that an item of a given weight arrives before `cutoff`.
template <Design D>
struct ArrivalProbability {
  Race<D> race;
  Key cutoff;

  KSUBSET_HD double operator()(double w) const { return race.probability(w, cutoff); }
};

/// The first k items to arrive. Nearly always the given race holds them all and the next. If not,
/// it becomes a wider one, which changes no item's random number. `scratch` is as in ranking.hpp.
template <class Weights, Design D, class Scratch>
KSUBSET_HD Drawn<ArrivalProbability<D>> draw_earliest(const RowProblem<Weights>& row, Race<D> race,
                                                      const Draws& draws, const Scratch& scratch) {
  const Index k = row.k;
  const Draws fine = draws.aside(0);
  for (Index candidates = Race<D>::candidates(k);;) {
    const Index count = row.weights.trials(race.pi, draws, scratch.items);
    if (count == k && race.pi.saturated()) {
      scratch.each(k, [&](Index j) { scratch.chosen[j] = scratch.items[j]; });
      return {scratch.chosen, k, {race, Race<D>::kNever}};
    }
    if (count > k) {
      scratch.each(count, [&](Index i) {
        const ItemId item = scratch.items[i];
        scratch.keys[i] = race.arrival(draws, fine, item, row.weights[item]);
      });
      const Threshold next = scratch.select(count, k + 1, UnitMass{});
      if (next.key >= race.horizon()) {
        scratch.keep(count, {next.key, next.missing - 1});
        return {scratch.chosen, k, {race, next.key}};
      }
    }
    candidates *= 2;
    race = {row.inclusion(candidates)};
  }
}

}  // namespace ksubset::detail
