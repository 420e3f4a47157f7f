#pragma once

#include "ksubset/sampling/detail/call.hpp"
#include "ksubset/sampling/detail/cut.hpp"
#include "ksubset/sampling/detail/race.hpp"

// The designs that keep the best k of some keys, for the CPU and the GPU: `topk`, `successive`, and
// adaptive k. One pass turns most of the row away, and radix selection decides among the rest.
//
// `row` has the weights, and passes that list items. `room` has the candidates' `items` and `keys`;
// `each(count, body)`, which shares a loop and waits for it; `cut(count, needed, worth)` on the
// keys; and `keep(count, cut)`, which lists in `chosen` the items that make the cut, in order.

namespace ksubset::detail {

/// Lists the k largest weights, for k >= 1, and returns the least of them.
template <class Row, class Room>
KSUBSET_OUTLINE KSUBSET_HD double list_largest(const Row& row, Index k, const Room& room) {
  const Index n = row.size();
  Index count = 0;
  // A level that k weights almost surely reach, from one weight in each of some equal stretches.
  const Index probes = lesser<Index>(n / 8, 256 + n / 128);
  const Index expected = k * probes / n;
  const Index rank = expected + 4 + static_cast<Index>(3 * sqrt(static_cast<double>(expected)));
  if (n > 1024 && 4 * rank < 3 * probes) {
    const Index stretch = n / probes;
    room.each(probes, [&](Index j) {
      const std::uint64_t scatter = static_cast<std::uint64_t>(j) * 0x9E3779B97F4A7C15U;
      room.keys[j] = key_of(row[j * stretch + ticket_below(scatter, stretch)]);
    });
    count = row.reaching(value_of(room.cut(probes, rank, UnitWorth{}).key), room.items);
  }
  const bool all = count < k;
  if (all) count = n;
  room.each(count, [&](Index i) {
    if (all) room.items[i] = static_cast<ItemId>(i);
    room.keys[i] = key_of(row[room.items[i]]);
  });
  const Cut cut = room.cut(count, k, UnitWorth{});
  room.keep(count, cut);
  return value_of(cut.key);
}

/// Lists the first k items to arrive, and returns when the next one does. Nearly always the given
/// race holds them all. If not, it becomes a wider one, which changes no item's random number.
template <class Row, class Room>
KSUBSET_HD Key list_earliest(const Row& row, const Survey& survey, double epsilon, Index k,
                             const Draws& draws, Race& race, const Room& room) {
  const Draws fine = draws.aside(0);
  for (Index entrants = Race::entrants(k);;) {
    const Index count = row.trials(race.chances, draws, room.items);
    if (count == k && race.chances.saturated()) {
      room.each(k, [&](Index j) { room.chosen[j] = room.items[j]; });
      return Race::kNever;
    }
    if (count > k) {
      room.each(count, [&](Index i) {
        room.keys[i] = race.arrival(draws, fine, room.items[i], row[room.items[i]]);
      });
      const Cut next = room.cut(count, k + 1, UnitWorth{});
      if (next.key >= race.horizon()) {
        room.keep(count, {next.key, next.missing - 1});
        return next.key;
      }
    }
    entrants *= 2;
    race = {solve_chances(row, row.size(), survey, entrants, epsilon)};
  }
}

/// `adaptive_count` for one row.
template <class Row, class Room>
KSUBSET_HD Index count_holding(const Row& row, const Survey& survey, const AdaptiveOptions& options,
                               const Room& room) {
  const Index n = row.size();
  Index k = 0;
  if (survey.faults > 0) {
    k = n;
  } else if (survey.positives == 0) {
    k = options.lenient ? ShareWorth::needed(n, options.share) : 0;
  } else if (options.share == 1) {
    k = survey.positives;
  } else if (options.share > 0) {
    const ShareWorth worth(n, survey.largest);
    const auto total = static_cast<Index>(row.mass(worth.sizes, worth.limbs).high);
    room.each(n, [&](Index i) { room.keys[i] = key_of(row[i]); });
    const Cut cut = room.cut(n, ShareWorth::needed(total, options.share), worth);
    const double least = value_of(cut.key);
    // Weights are their own sizes here, so this counts those above the cut.
    const Index above = row.capping({kInf, 1, 0, 0}, nextafter(least, kInf)).count;
    k = above + ceil_div(cut.missing, worth(cut.key));
  }
  return lesser(greater(k, options.min_k), n);
}

}  // namespace ksubset::detail
