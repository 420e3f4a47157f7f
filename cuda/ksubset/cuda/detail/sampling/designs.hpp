#pragma once

#include "ksubset/cuda/detail/sampling/cumulative_weights.hpp"
#include "ksubset/cuda/detail/sampling/odds.hpp"
#include "ksubset/sampling/detail/microstratum.hpp"
#include "ksubset/sampling/detail/race.hpp"
#include "ksubset/sampling/detail/ranking.hpp"

// Each design's `draw_sample` on the GPU. It is the set-up and the draw of its CpuDesign in one,
// and every member of the thread group calls it.

namespace ksubset::gpu::detail {

template <class Block>
using DeviceRow = RowProblem<const DeviceWeightRow<Block>&>;

/// A design overloads this if ScratchSize gives it too few keys.
template <Design D>
KSUBSET_HD Index scratch_keys(DesignTag<D>, Index /*n*/, Index /*k*/) {
  return 0;
}

/// Puts the first k of draws.wide(j) in `scratch.keys`, sorted. About one falls in each of k
/// buckets.
template <class Block>
KSUBSET_OUTLINE KSUBSET_HD void sort_draws(const Draws& draws, Index k,
                                           const DeviceScratch<Block>& scratch) {
  ItemId* const ends = scratch.items;
  scratch.each(k, [&](Index bucket) { ends[bucket] = 0; });
  scratch.each(k, [&](Index j) { Block::add(ends + index_below(draws.wide(j), k), ItemId{1}); });
  scratch.group.accumulate(ends, k);
  scratch.each(k, [&](Index j) {
    const std::uint64_t bits = draws.wide(j);
    scratch.keys[Block::add(ends + index_below(bits, k), ItemId{1})] = bits;
  });
  scratch.each(k, [&](Index bucket) {
    const Index begin = bucket > 0 ? ends[bucket - 1] : 0;
    insertion_sort(scratch.keys + begin, ends[bucket] - begin);
  });
}

template <class Block>
KSUBSET_HD Drawn<double> draw_sample(DesignTag<Design::topk>, const DeviceRow<Block>& row,
                                     const Draws& /*draws*/, const DeviceScratch<Block>& scratch) {
  list_largest(row.weights, row.k, scratch);
  return {scratch.chosen, row.k, 1};
}

template <class Block>
KSUBSET_HD Drawn<double> draw_sample(DesignTag<Design::first>, const DeviceRow<Block>& row,
                                     const Draws& /*draws*/, const DeviceScratch<Block>& scratch) {
  scratch.each(row.k, [&](Index j) { scratch.chosen[j] = static_cast<ItemId>(j); });
  return {scratch.chosen, row.k, 1};
}

template <class Block>
KSUBSET_HD Drawn<double> draw_sample(DesignTag<Design::uniform>, const DeviceRow<Block>& row,
                                     const Draws& draws, const DeviceScratch<Block>& scratch) {
  const Index n = row.n;
  const bool leaves_out = 2 * row.k > n;
  scratch.each(Marks::word_count(n), [&](Index word) { scratch.marks.words[word] = 0; });
  for (Index drawn = 0, missing = leaves_out ? n - row.k : row.k; missing > 0;) {
    Index fresh = 0;
    scratch.each(missing, [&](Index j) {
      const Index item = index_below(draws.wide(drawn + j), n);
      const std::uint32_t bit = Marks::bit(item);
      fresh += (Block::set_bits(scratch.marks.words + item / 16, bit) & bit) == 0 ? 1 : 0;
    });
    drawn += missing;
    missing -= scratch.group.sum(fresh);
  }
  scratch.marks.list(scratch.group, n, !leaves_out, scratch.chosen);
  return {scratch.chosen, row.k, equal_probability(row.design, n, row.k)};
}

template <class Block>
KSUBSET_HD Drawn<double> draw_sample(DesignTag<Design::uniform_replace>,
                                     const DeviceRow<Block>& row, const Draws& draws,
                                     const DeviceScratch<Block>& scratch) {
  sort_draws(draws, row.k, scratch);
  scratch.each(row.k, [&](Index j) {
    scratch.chosen[j] = static_cast<ItemId>(index_below(scratch.keys[j], row.n));
  });
  return {scratch.chosen, row.k, equal_probability(row.design, row.n, row.k)};
}

template <class Block>
KSUBSET_HD Drawn<Inclusion> draw_sample(DesignTag<Design::multinomial>, const DeviceRow<Block>& row,
                                        const Draws& draws, const DeviceScratch<Block>& scratch) {
  const Inclusion pi = row.inclusion();
  const DeviceCumulativeWeights cumulative(row.weights, pi, 1, scratch);
  sort_draws(draws, row.k, scratch);
  scratch.each(row.k, [&](Index j) {
    const Index point = index_below(scratch.keys[j], cumulative.total);
    scratch.chosen[j] = static_cast<ItemId>(cumulative(point).item);
  });
  return {scratch.chosen, row.k, pi};
}

template <Design D, class Block>
  requires(D == Design::successive || D == Design::priority)
KSUBSET_HD Drawn<ArrivalProbability<D>> draw_sample(DesignTag<D>, const DeviceRow<Block>& row,
                                                    const Draws& draws,
                                                    const DeviceScratch<Block>& scratch) {
  const Race<D> race{row.inclusion(Race<D>::candidates(row.k))};
  return draw_earliest(row, race, draws, scratch);
}

template <class Block>
KSUBSET_HD Drawn<Inclusion> draw_sample(DesignTag<Design::poisson>, const DeviceRow<Block>& row,
                                        const Draws& draws, const DeviceScratch<Block>& scratch) {
  const Inclusion pi = row.inclusion();
  return {scratch.items, row.weights.trials(pi, draws, scratch.items), pi};
}

template <class Block>
KSUBSET_HD Drawn<Inclusion> draw_sample(DesignTag<Design::systematic>, const DeviceRow<Block>& row,
                                        const Draws& draws, const DeviceScratch<Block>& scratch) {
  const Inclusion pi = row.inclusion();
  const DeviceCumulativeWeights cumulative(row.weights, pi, row.k, scratch);
  const Index start = systematic_start(draws, row.k, cumulative.unit, cumulative.total);
  scratch.each(row.k, [&](Index j) {
    scratch.chosen[j] = static_cast<ItemId>(cumulative(start + j * cumulative.unit).item);
  });
  return {scratch.chosen, row.k, pi};
}

KSUBSET_HD inline Index scratch_keys(DesignTag<Design::pivotal>, Index /*n*/, Index k) {
  return (k + 1) * Index{sizeof(Microstratum) / sizeof(Key)};
}

/// Whether a microstratum finds its shared item taken is what the nearest one below it decided that
/// did not itself depend on that. So the chain of microstrata is a running maximum.
template <class Block>
KSUBSET_HD void list_pivotal(const DeviceCumulativeWeights<Block>& cumulative, Index k, Draws draws,
                             const DeviceScratch<Block>& scratch) {
  auto* const microstrata = reinterpret_cast<Microstratum*>(scratch.keys);
  const auto decision = [&](Index j) {
    const bool takes = microstrata[j].takes_next(true);
    return takes == microstrata[j].takes_next(false) ? Maximum{2 * j + (takes ? 1 : 0)} : Maximum{};
  };
  for (;; draws = draws.aside(0)) {
    scratch.each(k + 1, [&](Index j) {
      microstrata[j] = Microstratum::draw(cumulative, draws, j, cumulative.unit, cumulative.total);
    });
    Index failures = 0;
    scratch.group.scan_each(k + 1, decision, [&](Index j, Maximum below) {
      const Index choice = microstrata[j].choice(below.value % 2 == 1);
      failures += Microstratum::fits(choice, j, k) ? 0 : 1;
      if (j < k) scratch.chosen[j] = static_cast<ItemId>(choice);
      return below + decision(j);
    });
    if (scratch.group.sum(failures) == 0) return;
  }
}

template <class Block>
KSUBSET_HD Drawn<Inclusion> draw_sample(DesignTag<Design::pivotal>, const DeviceRow<Block>& row,
                                        const Draws& draws, const DeviceScratch<Block>& scratch) {
  const Inclusion pi = row.inclusion();
  const DeviceCumulativeWeights cumulative(row.weights, pi, row.k, scratch);
  list_pivotal(cumulative, row.k, draws, scratch);
  return {scratch.chosen, row.k, pi};
}

KSUBSET_HD inline Index scratch_keys(DesignTag<Design::conditional_poisson>, Index n, Index /*k*/) {
  return n;
}

template <class Block>
KSUBSET_HD Drawn<Inclusion> draw_sample(DesignTag<Design::conditional_poisson>,
                                        const DeviceRow<Block>& row, const Draws& draws,
                                        const DeviceScratch<Block>& scratch) {
  const Inclusion pi = row.inclusion();
  DeviceOdds odds(row.weights, row.k, scratch);
  odds.fit(pi);
  odds.draw(draws);
  return {scratch.chosen, row.k, pi};
}

}  // namespace ksubset::gpu::detail
