#pragma once

#include "ksubset/sampling/detail/priorities.hpp"

namespace ksubset {

/// A sample of k by the `priority` design (Duffield, Lund and Thorup, 2007), in one pass and O(k)
/// memory. It depends on the state and on the items' ids and weights, and not on their order, on
/// their batches or on how reservoirs were merged. With positions for ids, it is what `sample`
/// draws.
///
/// Ids must differ. A repeat is seen only among the items that are held, and then `merge` and
/// `sample` throw. All errors are std::invalid_argument, and leave the reservoir as it was.
class Reservoir {
 public:
  Reservoir(Index k, RandomState state, Path path = Path::best)
      : k_(k), state_(state), path_(path), highest_(k) {
    if (k < 0 || k > detail::kMostItems) {
      detail::fail("Reservoir", "k is ", k, ", but must be from 0 to ", detail::kMostItems);
    }
  }

  /// Takes one row of weights, which are finite and at least 0.
  void update(const InputRows& weights, VectorView<const Index> ids) {
    if (!ids.given()) return update(weights);
    take({"Reservoir.update", weights, ids});
  }

  /// The ids count up from `first_id`.
  void update(const InputRows& weights, Index first_id) {
    take({"Reservoir.update", weights, {}, first_id});
  }

  /// The ids are the positions among all that this reservoir has been given.
  void update(const InputRows& weights) {
    update(weights, seen_);
    by_position_ = by_position_ || weights.cols > 0;
  }

  /// Takes the items of another, with the same k and state.
  void merge(const Reservoir& other) {
    const char* function = "Reservoir.merge";
    if (other.k_ != k_) detail::fail(function, "one has k = ", k_, ", and the other ", other.k_);
    if (other.state_ != state_) detail::fail(function, "the two have different seeds");
    if (by_position_ && other.by_position_) {
      detail::fail(function,
                   "both took positions for ids, so their ids repeat; give update the ids");
    }
    std::vector<Index> ids;
    for (const auto* list : {&held(), &other.held()}) {
      for (const detail::Contender& item : *list) ids.push_back(item.id);
    }
    detail::check_distinct(function, std::move(ids));
    for (const detail::Contender& item : other.held()) highest_.offer(item);
    seen_ += other.seen_;
    by_position_ = by_position_ || other.by_position_;
  }

  /// Its index holds the ids. With k or fewer positive weights so far, it has them all.
  [[nodiscard]] Sample sample() const {
    detail::PrioritySample drawn;
    drawn.add(highest_, 0);
    return drawn.finish("Reservoir.sample", &detail::Contender::id, false);
  }

  /// What stands for all that it has been given, to be stored or sent.
  struct Summary {
    std::vector<Index> ids;
    std::vector<double> weights;
    Index seen = 0;
    bool by_position = false;
  };

  [[nodiscard]] Summary summary() const {
    detail::HighestPriorities highest = highest_;
    highest.prune();
    Summary out{{}, {}, seen_, by_position_};
    for (const detail::Contender& item : highest.held()) {
      out.ids.push_back(item.id);
      out.weights.push_back(item.weight);
    }
    return out;
  }

  /// From the summary of one with this k and state.
  Reservoir(Index k, RandomState state, const Summary& summary) : Reservoir(k, state) {
    update(summary.weights, summary.ids);
    seen_ = summary.seen;
    by_position_ = summary.by_position;
  }

 private:
  [[nodiscard]] const std::vector<detail::Contender>& held() const { return highest_.held(); }

  void take(detail::ItemBatch batch) {
    batch.path = path_;
    detail::HighestPriorities fresh = highest_.emptied();
    detail::offer_all(batch, state_, fresh, [](Index /*item*/) {});
    for (const detail::Contender& item : fresh.held()) highest_.offer(item);
    seen_ += batch.weights.cols;
  }

  Index k_;
  RandomState state_;
  Path path_;
  detail::HighestPriorities highest_;
  Index seen_ = 0;
  bool by_position_ = false;
};

}  // namespace ksubset
