#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "ksubset/core/parallel_rows.hpp"
#include "ksubset/sampling/detail/race.hpp"
#include "ksubset/sampling/detail/weight_row.hpp"
#include "ksubset/sampling/drawn_sample.hpp"

// The `priority` design on a stream. Once k + 1 items are held, another can enter only if its
// weight reaches a level times its random word, which takes no division and rules out nearly all.

#define KSUBSET_SIMD_BODY "ksubset/sampling/detail/priority_kernels.inc"
#include "ksubset/core/simd/for_each_target.inc"

namespace ksubset::detail {

using PriorityRace = Race<Design::priority>;

/// For the ids from 0 to 2^34, this is what the first row of a batch draws for that item.
inline std::uint32_t id_word(RandomState state, Index id) {
  const auto bits = static_cast<std::uint64_t>(id);
  return philox(state.seed, state.stream, bits >> 2).word[bits & 3U];
}

[[noreturn]] inline void refuse_weight(const char* function, Index item, double weight) {
  fail(function, "weights[", item, "] is ", weight == weight ? weight : kNaN,
       ", but weights must be finite and at least 0");
}

struct Contender {
  Key key;
  Index id;
  double weight;
  /// Where it came in its stream.
  Index place;

  /// The higher priority first, and among equals the lower id.
  bool operator<(const Contender& other) const {
    return key != other.key ? key > other.key : id < other.id;
  }
};

/// The k + 1 highest priorities so far, among at most as many again that have yet to be dropped.
class HighestPriorities {
 public:
  explicit HighestPriorities(Index k) : k_(k) {}

  [[nodiscard]] double level() const { return level_; }
  [[nodiscard]] const std::vector<Contender>& held() const { return held_; }
  /// One that holds nothing, and turns away what this one does.
  [[nodiscard]] HighestPriorities emptied() const {
    HighestPriorities empty(k_);
    empty.cutoff_ = cutoff_;
    empty.level_ = level_;
    return empty;
  }

  /// Returns whether it is held.
  bool offer(const Contender& item) {
    if (item.key < cutoff_) return false;
    held_.push_back(item);
    if (std::ssize(held_) >= 2 * (k_ + 1)) prune();
    return true;
  }

  void prune() {
    if (std::ssize(held_) <= k_) return;
    std::nth_element(held_.begin(), held_.begin() + k_, held_.end());
    held_.resize(k_ + 1);
    cutoff_ = held_.back().key;
    level_ = PriorityRace::weight_per_word(cutoff_);
  }

  /// Prunes, and calls `use(item, probability)` for the k highest, or for all if there are no more.
  template <class Use>
  void for_sample(Use use) {
    prune();
    for (Index i = 0; i < lesser(k_, std::ssize(held_)); ++i) {
      use(held_[i], PriorityRace().probability(held_[i].weight, cutoff_));
    }
  }

 private:
  Index k_;
  Key cutoff_ = PriorityRace::kNever;
  double level_ = 0;
  std::vector<Contender> held_;
};

inline void check_distinct(const char* function, std::vector<Index> ids) {
  checked_sort(ids.data(), std::ssize(ids));
  if (const auto twice = std::ranges::adjacent_find(ids); twice != ids.end()) {
    fail(function, "the id ", *twice, " is repeated, which would tie its items' fates");
  }
}

/// A row of weights and their ids, which without `ids` count up from `first_id`.
struct ItemBatch {
  const char* function;
  AnyInput weights;
  VectorView<const Index> ids;
  Index first_id = 0;
  /// The place of its first item.
  Index first_place = 0;
  Path path = Path::best;

  [[nodiscard]] Index id(Index item) const { return ids.given() ? ids[item] : first_id + item; }

  void check() const {
    check_one_row(function, weights);
    check_shape(function, "weights", weights, 1, weights.cols);
    if (ids.given() && ids.size != weights.cols) {
      fail(function, "there are ", weights.cols, " weights, but ", ids.size, " ids");
    }
    if (first_id < 0 || first_id > INT64_MAX - weights.cols) {
      fail(function, "the first id is ", first_id,
           ", but ids that count up must be from 0 to 2^63");
    }
  }

  [[nodiscard]] double checked_weight(Index item) const {
    const double w = weights.get(0, item);
    if (!(w >= 0 && w < kInf)) refuse_weight(function, item, w);
    return w;
  }
};

/// The random words of a batch's items, a run at a time.
class PriorityRuns {
 public:
  static constexpr Index kRun = 512;

  PriorityRuns(const ItemBatch& batch, RandomState state)
      : batch_(batch),
        path_(resolve_path(batch.function, batch.path)),
        state_(state),
        fine_(Draws{state, 0}.aside(0).state) {
    batch.check();
  }

  /// Calls `body(begin, count, words)`. Past `count`, the run's words hold anything.
  template <class Body>
  void each(Body body) const {
    std::uint32_t words[kRun + 64];
    for (Index begin = 0; begin < batch_.weights.cols; begin += kRun) {
      check_interrupt_every<256>(begin / kRun);
      const Index count = lesser(kRun, batch_.weights.cols - begin);
      body(begin, count,
           batch_.ids.given() ? of_ids(begin, count, words) : in_order(begin, count, words));
    }
  }

  /// For 64 items from `begin` on, of which `count` exist.
  [[nodiscard]] std::uint64_t may_enter(Index begin, Index count, const std::uint32_t* words,
                                        double level) const {
    const AnyInput& w = batch_.weights;
    if (count >= 64 && w.col_stride == 1 && w.type == ScalarType::float64) {
      return KSUBSET_FOR_PATH(path_, may_enter<double>)(w.as<double>() + begin, words, level);
    }
    if (count >= 64 && w.col_stride == 1 && w.type == ScalarType::float32) {
      return KSUBSET_FOR_PATH(path_, may_enter<float>)(w.as<float>() + begin, words, level);
    }
    double copy[64]{};
    for (Index i = 0; i < lesser<Index>(count, 64); ++i) copy[i] = w.get(0, begin + i);
    const std::uint64_t bits = KSUBSET_FOR_PATH(path_, may_enter<double>)(copy, words, level);
    return count >= 64 ? bits : bits & ((std::uint64_t{1} << count) - 1);
  }

  /// Checks the item's weight, and returns whether `highest` holds it.
  bool offer(Index item, std::uint32_t word, HighestPriorities& highest) const {
    const double w = batch_.checked_weight(item);
    if (w == 0 || w < highest.level() * word) return false;
    const Index id = batch_.id(item);
    const Key key = PriorityRace().arrival(word, id_word(fine_, id), w);
    return highest.offer({key, id, w, batch_.first_place + item});
  }

 private:
  const std::uint32_t* in_order(Index begin, Index count, std::uint32_t* words) const {
    const auto id = static_cast<std::uint64_t>(batch_.first_id + begin);
    const auto skipped = static_cast<Index>(id & 3U);
    KSUBSET_FOR_PATH(path_, random_words)(state_, id >> 2, round_up(count, 64) + skipped, words);
    return words + skipped;
  }

  const std::uint32_t* of_ids(Index begin, Index count, std::uint32_t* words) const {
    Index copy[kRun];
    const Index* ids = &batch_.ids[begin];
    if (count < kRun || batch_.ids.stride != 1) {
      for (Index i = 0; i < round_up(count, 64); ++i)
        copy[i] = i < count ? batch_.ids[begin + i] : 0;
      ids = copy;
    }
    KSUBSET_FOR_PATH(path_, id_words)(state_, ids, round_up(count, 64), words);
    return words;
  }

  const ItemBatch& batch_;
  Path path_;
  RandomState state_;
  RandomState fine_;
};

template <class Entered>
void offer_all(const ItemBatch& batch, RandomState state, HighestPriorities& highest,
               Entered entered) {
  const PriorityRuns runs(batch, state);
  runs.each([&](Index begin, Index count, const std::uint32_t* words) {
    for (Index at = 0; at < count; at += 64) {
      std::uint64_t bits = runs.may_enter(begin + at, count - at, words + at, highest.level());
      for (; bits != 0; bits &= bits - 1) {
        const Index i = at + __builtin_ctzll(bits);
        if (runs.offer(begin + i, words[i], highest)) entered(begin + i);
      }
    }
  });
}

/// Gathers contenders into a Sample, which lists their `field` in ascending order.
class PrioritySample {
 public:
  void add(HighestPriorities highest, Index stratum) {
    highest.for_sample([&](const Contender& item, double probability) {
      drawn_.push_back({item, probability, stratum});
    });
    for (const Contender& item : highest.held()) ids_.push_back(item.id);
  }

  Sample finish(const char* function, Index Contender::* field, bool stratified) {
    check_distinct(function, std::move(ids_));
    std::ranges::sort(drawn_, {}, [field](const Entry& entry) { return entry.item.*field; });
    Sample sample{{}, {}, {}, Design::priority};
    for (const auto& [item, probability, stratum] : drawn_) {
      sample.index.push_back(item.*field);
      sample.probability.push_back(probability);
      sample.scale.push_back(1 / probability);
      if (stratified) sample.stratum.push_back(stratum);
    }
    return sample;
  }

 private:
  struct Entry {
    Contender item;
    double probability;
    Index stratum;
  };

  std::vector<Entry> drawn_;
  std::vector<Index> ids_;
};

/// The highest priorities of each stratum, or of the one stream.
class PriorityStrata {
 public:
  PriorityStrata(std::span<const Index> counts, RandomState state) : state_(state) {
    for (const Index count : counts) strata_.emplace_back(count);
  }

  [[nodiscard]] const std::vector<HighestPriorities>& strata() const { return strata_; }

  /// Adds strata of this count, until there are `size`.
  void extend(Index size, Index count) { strata_.resize(size, HighestPriorities(count)); }

  /// `stratum(item)` is its number. `entered(item)` is told of each that may end in the sample.
  template <class StratumOf, class Entered>
  void update(const ItemBatch& batch, StratumOf stratum, Entered entered) {
    if (strata_.size() == 1) return offer_all(batch, state_, strata_[0], entered);
    const PriorityRuns runs(batch, state_);
    runs.each([&](Index begin, Index count, const std::uint32_t* words) {
      for (Index i = 0; i < count; ++i) {
        if (runs.offer(begin + i, words[i], strata_[stratum(begin + i)])) entered(begin + i);
      }
    });
  }

  /// Its index holds places.
  [[nodiscard]] Sample sample(const char* function, bool stratified) const {
    PrioritySample drawn;
    for (Index h = 0; h < std::ssize(strata_); ++h) drawn.add(strata_[h], h);
    return drawn.finish(function, &Contender::place, stratified);
  }

 private:
  RandomState state_;
  std::vector<HighestPriorities> strata_;
};

}  // namespace ksubset::detail
