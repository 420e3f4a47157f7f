#pragma once

#include "ksubset/cuda/detail/sampling/crew_row.hpp"

namespace ksubset::gpu::detail {

/// One crew's part of the workspace.
struct CrewMemory {
  Meeting meeting;
  Marks marks;
  ItemId* items;
  ItemId* chosen;
  Key* keys;
  Index* book_starts;
};

/// The GPU's `room` for ranking.hpp.
template <class Block>
struct CrewRoom : CrewMemory {
  Crew<Block>& crew;

  template <class Body>
  KSUBSET_HD void each(Index count, Body body) const {
    crew.each(count, body);
  }

  /// Each round narrows the range to the bucket that holds the cut.
  template <class Worth>
  [[nodiscard]] KSUBSET_OUTLINE KSUBSET_HD Cut cut(Index count, Index needed, Worth worth) const {
    KeyRange range{0, ~Key{0}};
    const auto in_range = [&](auto use) {
      for (Index i = crew.rank(); i < count; i += crew.size()) {
        const Key key = keys[i];
        if (key >= range.low && key <= range.high) use(key);
      }
    };
    for (;;) {
      KeyRange own;
      in_range([&](Key key) { own = own + KeyRange{key, key}; });
      range = crew.sum(own);
      if (range.low == range.high) return {range.low, needed};
      const int shift = range.shift(kCutBuckets);
      const Tally* const held = crew.tally([&](auto add) {
        in_range([&](Key key) { add(static_cast<Index>((key - range.low) >> shift), worth(key)); });
      });
      const Place place = place_of(held, needed);
      needed = place.missing;
      range.low += static_cast<Key>(place.bucket) << shift;
      range.high = range.low + lesser(range.high - range.low, (Key{1} << shift) - 1);
    }
  }

  KSUBSET_OUTLINE KSUBSET_HD void keep(Index count, Cut cut) const {
    constexpr Index kTie = Index{1} << 32;  // Ties are counted above the keys that are clear.
    const auto measure = [&](Index i) {
      return keys[i] > cut.key ? 1 : keys[i] == cut.key ? kTie : 0;
    };
    crew.in_order(count, measure, [&](Index i, Index before) {
      const Index own = measure(i);
      const Index ties = before / kTie;
      if (own == 1 || (own == kTie && ties < cut.missing)) {
        chosen[before % kTie + lesser(ties, cut.missing)] = items[i];
      }
      return before + own;
    });
  }

 private:
  struct Place {
    Index bucket = 0;
    Index missing = 0;

    KSUBSET_HD Place operator+(const Place& other) const {
      return {bucket + other.bucket, missing + other.missing};
    }
  };

  /// The bucket in which the worth, added up from the top, reaches `needed`.
  [[nodiscard]] KSUBSET_HD Place place_of(const Tally* held, Index needed) const {
    const int run = kCutBuckets / crew.block.threads();
    const int top = kCutBuckets - 1 - crew.block.rank() * run;
    Index own = 0;
    for (int b = top; b > top - run; --b) own += static_cast<Index>(held[b]);
    needed -= crew.block.scan(own).before;
    Place found;
    for (int b = top; b > top - run; --b) {
      if (needed > 0 && needed <= static_cast<Index>(held[b])) found = {b, needed};
      needed -= static_cast<Index>(held[b]);
    }
    return crew.block.sum(found);
  }
};

}  // namespace ksubset::gpu::detail
