#pragma once

#include "ksubset/core/arena.hpp"
#include "ksubset/core/random.hpp"
#include "ksubset/core/team_sort.hpp"
#include "ksubset/distillation/detail/call.hpp"
#include "ksubset/distillation/detail/segments.hpp"

// One row of sample_targets, for the CPU and the GPU. The tokens at or above a ceiling are certain,
// and the rest are the tail. Each round lowers the ceiling to where a token holds one free place's
// share of the tail, and sums again the few segments that reach it. Nothing is subtracted, so a
// tail keeps its digits however small it is. The free places are then equally spaced points along
// it.

namespace ksubset::detail {

template <class Real, class Team, class Passes>
class TargetDraw {
 public:
  KSUBSET_HD TargetDraw(Arena& arena, const Team& team, const Passes& passes,
                        const TargetDrawCall& call)
      : team_(team),
        passes_(passes),
        call_(call),
        segments_(arena.take<Segment<Real>>(ceil_div(call.logits.cols, kSegmentTokens))),
        ends_(arena.take<double>(ceil_div(call.logits.cols, kSegmentTokens))),
        tokens_(arena.take<Index>(call.options.k)),
        listed_(arena.take<int>(1)) {}

  /// What the constructor takes from an arena of the default alignment, at most.
  static Index bytes(Index cols, Index k) {
    return 32 * ceil_div(cols, kSegmentTokens) + 8 * k + 16;
  }

  /// Returns false for a row with NaN or +inf, whose weights are NaN.
  KSUBSET_HD bool run(Index at, RandomState state) {
    const LogitRow<Real> row(call_.logits, at, call_.options.temperature);
    const Index k = call_.options.k;
    for_segments(team_, row.segments(),
                 [&](const auto& group, Index s) { summarize(group, row, s, kHighest); });
    const Tail all = measure(row, kHighest);
    if (all.certain > 0) {
      for (Index j = team_.rank(); j < k; j += team_.size()) write(at, j, 0, kNaN);
      return false;
    }
    const Tail tail = cap(row, all);
    const double tail_mass = tail.mass * row.ratio(tail.top, all.top);
    const Index points = has_share(row, tail, all) ? k - tail.certain : 0;
    const Index size = tail.certain + points;
    // By rounding, a token that is all but certain can hold two points, less than once in 1e6.
    for (std::uint64_t attempt = 0;; ++attempt) {
      const RandomBlock bits = philox(state.seed, state.split(attempt).stream, call_.position(at));
      if (list_tokens(row, tail, points, open_unit(bits.wide(0)))) break;
    }

    double own = 0;
    for (Index j = team_.rank(); j < size; j += team_.size()) {
      if (const Real x = row[tokens_[j]]; x >= tail.ceiling) own += row.ratio(x, all.top);
    }
    const double total = team_.sum(own) + (points > 0 ? tail_mass : 0);
    for (Index j = team_.rank(); j < size; j += team_.size()) {
      const Real x = row[tokens_[j]];
      const double mass =
          x >= tail.ceiling ? row.ratio(x, all.top) : tail_mass / static_cast<double>(points);
      write(at, j, tokens_[j], mass / total);
    }
    for (Index j = size + team_.rank(); j < k; j += team_.size()) write(at, j, -1, 0);
    team_.sync();
    return true;
  }

 private:
  static constexpr Real kHighest = static_cast<Real>(kInf);

  struct Tail {
    Real ceiling;
    Real top;
    /// Relative to `top`, so at least 1, or 0 if nothing is left.
    double mass;
    Index certain;
  };

  template <class Group>
  KSUBSET_HD void summarize(const Group& group, const LogitRow<Real>& row, Index s, Real ceiling) {
    const Segment<Real> found = passes_.summarize(group, row, s, -kHighest, ceiling);
    if (group.rank() == 0) segments_[s] = found;
  }

  /// Adds the segments up, and leaves each one's mass in `ends_`.
  KSUBSET_HD Tail measure(const LogitRow<Real>& row, Real ceiling) {
    team_.sync();
    Tail own{ceiling, -kHighest, 0, 0};
    for (Index s = team_.rank(); s < row.segments(); s += team_.size()) {
      own.top = greater(segments_[s].top, own.top);
      own.certain += segments_[s].above;
    }
    own.top = team_.max(own.top);
    for (Index s = team_.rank(); s < row.segments(); s += team_.size()) {
      own.mass += ends_[s] = segments_[s].mass * row.ratio(segments_[s].top, own.top);
    }
    const Tail tail{ceiling, own.top, team_.sum(own.mass), team_.sum(own.certain)};
    team_.sync();
    return tail;
  }

  /// Whether the tail has a place, and a weight that is a normal number. So the least finite logit
  /// masks a token as -inf does.
  [[nodiscard]] KSUBSET_HD bool has_share(const LogitRow<Real>& row, const Tail& tail,
                                          const Tail& all) const {
    constexpr double kLeastWeight = sizeof(Real) == sizeof(float) ? 0x1p-125 : 0x1p-1021;
    const auto places = static_cast<double>(call_.options.k - tail.certain);
    return places > 0 &&
           tail.mass * row.ratio(tail.top, all.top) > kLeastWeight * places * all.mass;
  }

  KSUBSET_HD Tail cap(const LogitRow<Real>& row, const Tail& all) {
    Tail tail = all;
    while (has_share(row, tail, all)) {
      const auto places = static_cast<double>(call_.options.k - tail.certain);
      if (tail.mass > places) break;
      const double gap = row.temperature * log(tail.mass / places);
      // Rounded up, or beside a vast logit it would take in tokens that fall short.
      auto ceiling = static_cast<Real>(tail.top + gap);
      if (static_cast<double>(ceiling) - tail.top < gap) ceiling = next_toward(ceiling, tail.top);
      for_segments(team_, row.segments(), [&](const auto& group, Index s) {
        if (segments_[s].top >= ceiling) summarize(group, row, s, ceiling);
      });
      tail = measure(row, ceiling);
      check_interrupt();
    }
    for (Index s = 1; s < row.segments() && team_.rank() == 0; ++s) ends_[s] += ends_[s - 1];
    return tail;
  }

  KSUBSET_HD static float next_toward(float x, float to) { return nextafterf(x, to); }
  KSUBSET_HD static double next_toward(double x, double to) { return nextafter(x, to); }

  /// Lists the certain tokens and those at the points, ascending. Returns whether all differ.
  KSUBSET_HD bool list_tokens(const LogitRow<Real>& row, const Tail& tail, Index points,
                              double start) {
    if (team_.rank() == 0) *listed_ = 0;
    team_.sync();
    for_segments(team_, row.segments(), [&](const auto& group, Index s) {
      if (segments_[s].above == 0) return;
      for (Index i = s * kSegmentTokens + group.rank(); i < row.end_of(s); i += group.size()) {
        if (row[i] >= tail.ceiling) tokens_[team_.claim(listed_)] = i;
      }
    });
    for (Index j = team_.rank(); j < points; j += team_.size()) {
      const double share = (static_cast<double>(j) + start) / static_cast<double>(points);
      tokens_[tail.certain + j] = token_at(row, tail.ceiling, lesser(share, 1 - 0x1p-52));
    }
    team_.sync();
    const Index size = tail.certain + points;
    sort_items(team_, tokens_, size);
    int repeats = 0;
    for (Index j = 1 + team_.rank(); j < size; j += team_.size()) {
      repeats += tokens_[j] == tokens_[j - 1] ? 1 : 0;
    }
    return team_.sum(repeats) == 0;
  }

  [[nodiscard]] KSUBSET_HD Index token_at(const LogitRow<Real>& row, Real ceiling,
                                          double share) const {
    Index low = 0;
    Index high = row.segments() - 1;
    const double point = share * ends_[high];
    while (low < high) {
      const Index middle = (low + high) / 2;
      if (ends_[middle] > point) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    const double begin = low > 0 ? ends_[low - 1] : 0;
    const double within = (point - begin) / (ends_[low] - begin) * segments_[low].mass;
    return passes_.locate(row, low, segments_[low].top, ceiling, within);
  }

  KSUBSET_HD void write(Index at, Index j, Index token, double weight) const {
    call_.index(at, j) = token;
    call_.weight.set(at, j, weight);
  }

  Team team_;
  Passes passes_;
  const TargetDrawCall& call_;
  Segment<Real>* segments_;
  double* ends_;
  Index* tokens_;
  int* listed_;
};

}  // namespace ksubset::detail
