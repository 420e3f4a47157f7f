#pragma once

#include "ksubset/cuda/detail/sampling/crew_room.hpp"

// Conditional Poisson sampling on the GPU. The fit is spectrum.hpp's. The draw is by rejection: the
// first of many independent Poisson samples that has size k. One pass makes up to 256 of them at
// once, since an item can leap from one attempt in which it takes its rarer side to the next.

namespace ksubset::gpu::detail {

template <class Block>
class CrewOdds {
 public:
  /// The odds live in `room.keys`.
  KSUBSET_HD CrewOdds(const CrewRow<Block>& row, Index k, const CrewRoom<Block>& room)
      : row_(row),
        room_(room),
        crew_(room.crew),
        n_(row.size()),
        k_(k),
        harmonics_(reinterpret_cast<Harmonic*>(room.crew.block.memory().harmonics)) {}

  KSUBSET_HD void fit(const Chances& chances) {
    crew_.each(n_, [&](Index i) { set_odds(i, odds_of_chance(chances(row_[i]))); });
    fit_until_settled([&] {
      const double damping = fit_damping(analyse());
      Misfit own;
      crew_.each(n_, [&](Index i) {
        double now = odds(i);
        own = own + refit(now, odds_of_chance(chances(row_[i])),
                          others_of(now, harmonics_, points_), damping);
        set_odds(i, now);
      });
      return crew_.sum(own);
    });
  }

  /// `pivot` is the k-th largest logit, and finite.
  KSUBSET_HD void exponentiate(double pivot) {
    crew_.each(n_, [&](Index i) { set_odds(i, odds_of_logit(row_[i], pivot)); });
    const double factor = centring_factor(n_, k_, [&](double by) { return moments(by); });
    crew_.each(n_, [&](Index i) { set_odds(i, odds(i) * factor); });
  }

  /// Works out the harmonics, which `marginal` reads.
  KSUBSET_OUTLINE KSUBSET_HD Moments analyse() {
    const Moments count = moments(1);
    const Circle circle(count, n_, k_);
    const Block& block = crew_.block;
    points_ = circle.count;
    for (int m = block.rank(); m < kMostPoints; m += crew_.block.threads()) {
      harmonics_[m].z = circle.point(m + 1);
    }
    block.sync();
    for (int first = 0; first < points_; first += Products::kPoints) {
      Products own;
      for (Index i = crew_.rank(); i < n_; i += crew_.size()) {
        KSUBSET_UNROLL
        for (int m = 0; m < Products::kPoints; ++m) {
          own.at[m] = own.at[m] * trial_factor(odds(i), harmonics_[first + m].z);
        }
      }
      const Products all = crew_.sum(own);
      KSUBSET_UNROLL
      for (int m = 0; m < Products::kPoints; ++m) {
        if (block.rank() == 0) harmonics_[first + m].term = all.at[m];
      }
    }
    block.sync();
    for (int m = block.rank(); m < points_; m += crew_.block.threads()) {
      harmonics_[m] = Harmonic(circle, m + 1, harmonics_[m].term, k_);
    }
    block.sync();
    return count;
  }

  [[nodiscard]] KSUBSET_HD double marginal(Index i) const {
    return marginal_of(odds(i), harmonics_, points_);
  }

  /// Lists a sample in `room.chosen`.
  KSUBSET_OUTLINE KSUBSET_HD void draw(const Draws& draws) {
    // An attempt succeeds about once in sqrt(2 pi variance).
    const auto attempts =
        static_cast<Index>(lesser<double>(4 + 6 * sqrt(moments(1).variance), kCutBuckets));
    for (Index round = 0;; ++round) {
      const Draws stream = draws.aside(round);
      Index likely = 0;
      const Tally* const changes = crew_.tally([&](auto add) {
        for (Index i = crew_.rank(); i < n_; i += crew_.size()) {
          const Index change = odds(i) > 1 ? -1 : 1;
          likely += change < 0 ? 1 : 0;
          for_rare_sides(stream, i, attempts, [&](Index attempt) { add(attempt, change); });
        }
      });
      const Index wanted = k_ - crew_.sum(likely);
      Highest own;  // Counted from the end, so that the first attempt is the highest.
      for (Index a = crew_.block.rank(); a < attempts; a += crew_.block.threads()) {
        if (static_cast<Index>(changes[a]) == wanted) own = own + Highest{attempts - a};
      }
      const Index best = crew_.block.sum(own).value;
      if (best > 0) return list_attempt(stream, attempts - best);
    }
  }

 private:
  /// Of (q + p z), at some points. As the result of a pass, it adds by product.
  struct Products {
    static constexpr int kPoints = 4;
    Complex at[kPoints];

    KSUBSET_HD Products operator+(const Products& other) const {
      Products both;
      KSUBSET_UNROLL
      for (int m = 0; m < kPoints; ++m) both.at[m] = at[m] * other.at[m];
      return both;
    }
  };

  [[nodiscard]] KSUBSET_HD double odds(Index i) const { return bit_cast<double>(room_.keys[i]); }
  KSUBSET_HD void set_odds(Index i, double value) const { room_.keys[i] = bit_cast<Key>(value); }

  [[nodiscard]] KSUBSET_OUTLINE KSUBSET_HD Moments moments(double factor) const {
    Moments own;
    for (Index i = crew_.rank(); i < n_; i += crew_.size())
      own = own + Moments::of(odds(i) * factor);
    return crew_.sum(own);
  }

  /// Calls `use` with each attempt below `attempts` in which the item takes its less likely side.
  /// The gaps between those are geometric, and each has a stream of its own.
  template <class Use>
  KSUBSET_HD void for_rare_sides(Draws stream, Index item, Index attempts, Use use) const {
    const double rare_odds = odds(item) > 1 ? 1 / odds(item) : odds(item);
    for (Index attempt = 0;; ++attempt, ++stream.state.stream) {
      const double uniform = open_unit(stream.wide(item));
      const auto left = static_cast<double>(attempts - attempt);
      if (uniform >= 2 * left * rare_odds)
        return;  // A bound, which saves most items the logarithms.
      const double gap = -log1p(-uniform) / log1p(rare_odds);
      if (gap >= left) return;
      attempt += static_cast<Index>(gap);
      use(attempt);
    }
  }

  KSUBSET_HD void list_attempt(const Draws& stream, Index attempt) const {
    crew_.each(4 * Marks::room(n_), [&](Index quad) {
      unsigned bits = 0;
      for (Index i = 4 * quad; i < lesser(4 * quad + 4, n_); ++i) {
        bool rare = false;
        for_rare_sides(stream, i, attempt + 1, [&](Index a) { rare = a == attempt; });
        bits |= rare != (odds(i) > 1) ? 1U << (i % 4) : 0;
      }
      room_.marks.set_quad(4 * quad, bits);
    });
    room_.marks.list(crew_, n_, true, room_.chosen);
  }

  const CrewRow<Block>& row_;
  const CrewRoom<Block>& room_;
  Crew<Block>& crew_;
  Index n_;
  Index k_;
  Harmonic* harmonics_;
  int points_ = 0;
};

}  // namespace ksubset::gpu::detail
