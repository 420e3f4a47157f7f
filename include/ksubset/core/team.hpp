#pragma once

#include "ksubset/core/dual.hpp"

namespace ksubset::detail {

/// The threads that work on one row together. Row code is written once against this interface: on
/// the GPU a team is part of a warp or a whole block, and on the CPU it is this one thread.
/// Every member makes every call, and all get the same result.
struct SoloTeam {
  KSUBSET_HD static constexpr int rank() { return 0; }
  KSUBSET_HD static constexpr int size() { return 1; }
  /// Makes what each member has written visible to the others.
  KSUBSET_HD static void sync() {}
  template <class T>
  KSUBSET_HD static T sum(T x) {
    return x;
  }
  template <class T>
  KSUBSET_HD static T max(T x) {
    return x;
  }
  /// The sum of `x` over the members of lower rank.
  KSUBSET_HD static int sum_before(int /*x*/) { return 0; }
  /// Adds 1 to a counter that the team shares, and returns what it held.
  KSUBSET_HD static int claim(int* counter) { return (*counter)++; }
  /// The first members, no more than `most` or a warp, for steps too small to share among all.
  KSUBSET_HD static SoloTeam front(int /*most*/) { return {}; }
};

template <class Team, class N>
KSUBSET_HD N team_sum(const Team& team, N x) {
  if constexpr (kIsDual<N>) {
    return {team.sum(x.value), team.sum(x.tangent)};
  } else {
    return team.sum(x);
  }
}

}  // namespace ksubset::detail
