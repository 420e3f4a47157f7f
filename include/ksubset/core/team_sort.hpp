#pragma once

#include <type_traits>

#include "ksubset/core/interrupt.hpp"
#include "ksubset/core/team.hpp"

namespace ksubset::detail {

/// A bitonic network whose exchanges all point one way, so that it needs no padding to a power of
/// two. O(count log^2 count).
template <class Team, class Item>
KSUBSET_HD void network_sort(const Team& team, Item* items, Index count) {
  for (Index run = 1; run < count; run *= 2) {
    for (Index gap = run; gap > 0; gap /= 2) {
      for (Index pair = team.rank();; pair += team.size()) {
        const Index low = pair + (pair & -gap);
        if (low >= count) break;
        const Index high = gap == run ? low ^ (2 * run - 1) : low + gap;
        if (high < count && items[high] < items[low]) {
          const Item moved = items[low];
          items[low] = items[high];
          items[high] = moved;
        }
      }
      team.sync();
    }
  }
}

template <class Team, class Item>
KSUBSET_HD void sort_items(const Team& team, Item* items, Index count) {
#ifndef __CUDA_ARCH__
  if constexpr (std::is_same_v<Team, SoloTeam>) {
    if (count > 1) checked_sort(items, count);
    return;
  }
#endif
  if (count > team.size()) return network_sort(team, items, count);
  // A member for each item, which counts those before it.
  const bool busy = team.rank() < count;
  const Item own = busy ? items[team.rank()] : Item{};
  int place = 0;
  for (int i = 0; i < count; ++i)
    place += (i < team.rank() ? !(own < items[i]) : items[i] < own) ? 1 : 0;
  team.sync();
  if (busy) items[place] = own;
  team.sync();
}

}  // namespace ksubset::detail
