#pragma once

#include "ksubset/sampling/detail/cut.hpp"
#include "ksubset/sampling/detail/weight_row.hpp"

// The designs that keep the best k of some keys, on the CPU: `topk` and `successive`. A vector pass
// turns most of the row away, and radix selection decides among the rest.

namespace ksubset::detail {

/// Room for n of each. Only what a row's candidates need is touched.
struct Candidates {
  Item* items = nullptr;
  Key* keys = nullptr;
  Key* spare = nullptr;

  /// Moves the k items with the largest keys to the front, in their order. Ties go to the earlier.
  /// Returns the least of those keys.
  [[nodiscard]] Key keep_best(Index count, Index k) const {
    Cut cut = find_cut(keys, count, k, UnitWorth{}, spare);
    Index kept = 0;
    for (Index i = 0; i < count; ++i) {
      const Key key = keys[i];
      items[kept] = items[i];
      keys[kept] = key;
      kept += key > cut.key ? 1 : 0;
      if (key == cut.key && cut.missing-- > 0) ++kept;
    }
    return cut.key;
  }
};

/// Lists the k largest weights, for k >= 1, and returns the least of them.
inline double list_largest(const WeightRow& row, Index k, const Candidates& room) {
  const Index n = row.size();
  Index count = 0;
  // A level that k weights almost surely reach, from one weight in each of some equal stretches.
  const Index probes = lesser<Index>(n / 8, 256 + n / 128);
  const Index expected = k * probes / n;
  const Index rank =
      expected + 4 + static_cast<Index>(3 * std::sqrt(static_cast<double>(expected)));
  if (4 * rank < 3 * probes) {
    const Index stretch = n / probes;
    for (Index j = 0; j < probes; ++j) {
      const std::uint64_t scatter = static_cast<std::uint64_t>(j) * 0x9E3779B97F4A7C15U;
      room.keys[j] = key_of(row[j * stretch + ticket_below(scatter, stretch)]);
    }
    const Cut level = find_cut(room.keys, probes, rank, UnitWorth{}, room.spare);
    count = row.reaching(value_of(level.key), room.items);
  }
  if (count < k) {
    for (count = 0; count < n; ++count) room.items[count] = static_cast<Item>(count);
  }
  for (Index i = 0; i < count; ++i) room.keys[i] = key_of(row[room.items[i]]);
  return value_of(room.keep_best(count, k));
}

/// Lists the first k items to arrive, and returns when the next one does. Nearly always the given
/// race holds them all. If not, it becomes a wider one, which changes no item's random number.
inline double list_earliest(const WeightRow& row, const Survey& survey, double epsilon, Index k,
                            const Draws& draws, Race& race, const Candidates& room) {
  const Draws fine = draws.aside(0);
  for (Index entrants = Race::entrants(k);;) {
    const Index count = row.trials(race.chances, draws, room.items);
    if (count == k && race.chances.saturated()) return kInf;
    if (count > k) {
      row.chunks.each(count, [&](Index begin, Index size) {
        for (Index i = begin; i < begin + size; ++i) {
          room.keys[i] = key_of(-race.arrival(draws, fine, room.items[i], row[room.items[i]]));
        }
      });
      const double cutoff = -value_of(room.keep_best(count, k + 1));
      if (cutoff <= race.horizon()) {
        static_cast<void>(room.keep_best(k + 1, k));
        return cutoff;
      }
    }
    entrants *= 2;
    race = {solve_chances(row, row.size(), survey, entrants, epsilon)};
  }
}

/// The fewest weights that hold the share, for a row where `plain_count` has no answer.
inline Index count_holding(const WeightRow& row, const Survey& survey, double share,
                           const Candidates& room) {
  const Index n = row.size();
  const ShareWorth worth(n, survey.largest);
  const auto total = static_cast<Index>(row.mass(worth.sizes, worth.limbs).high);
  for (Index i = 0; i < n; ++i) room.keys[i] = key_of(row[i]);
  const Cut cut = find_cut(room.keys, n, ShareWorth::needed(total, share), worth, room.spare);
  Index above = 0;
  for (Index i = 0; i < n; ++i) above += room.keys[i] > cut.key ? 1 : 0;
  return above + ceil_div(cut.missing, worth(cut.key));
}

}  // namespace ksubset::detail
