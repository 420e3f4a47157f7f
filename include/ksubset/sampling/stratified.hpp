#pragma once

#include "ksubset/sampling/detail/grouped_weights.hpp"
#include "ksubset/sampling/sample.hpp"
#include "ksubset/sampling/strata.hpp"

// A stratified sample in three passes, whatever the count of strata: one puts each stratum's
// weights side by side, one draws from each, and one turns places within strata back into items.

namespace ksubset {
namespace detail {

/// From samples of the strata in turn, stratum h's ending at `ends[h]`, to one of the items.
inline Sample in_item_order(const Sample& parts, const std::vector<Index>& ends,
                            const Strata& strata) {
  const auto size = static_cast<std::size_t>(ends.empty() ? 0 : ends.back());
  Sample out{std::vector<Index>(size), std::vector<double>(size), std::vector<double>(size),
             parts.design, std::vector<Index>(size)};
  Index filled = 0;
  std::vector<Index> next(strata.size());
  // How many of each stratum's items are to come until its next drawn one.
  std::vector<ItemId> waits(strata.size());
  for (Index h = 0; h < strata.size(); ++h) {
    next[h] = h > 0 ? ends[h - 1] : 0;
    waits[h] = next[h] < ends[h] ? static_cast<ItemId>(parts.index[next[h]] + 1) : ~ItemId{0};
  }
  const auto take = [&](Index item, Index h) __attribute__((noinline)) {
    for (Index& j = next[h]; waits[h] == 0; ++j) {
      out.index[filled] = item;
      out.probability[filled] = parts.probability[j];
      out.scale[filled] = parts.scale[j];
      out.stratum[filled++] = h;
      waits[h] =
          j + 1 < ends[h] ? static_cast<ItemId>(parts.index[j + 1] - parts.index[j]) : ~ItemId{0};
    }
  };
  const ItemId* const numbers = strata.numbers().data();
  for_checked_runs(strata.items(), [&](Index begin, Index end) {
    for_groups<8>(begin, end, [&, numbers, wait = waits.data()]<int N>(Index item) {
      ItemId h[N];
      KSUBSET_UNROLL
      for (int j = 0; j < N; ++j) h[j] = numbers[item + j];
      KSUBSET_UNROLL
      for (int j = 0; j < N; ++j) {
        if (--wait[h[j]] == 0) [[unlikely]]
          take(item + j, h[j]);
      }
    });
  });
  return out;
}

inline std::vector<Index> given_counts(const SampleOptions& options) {
  std::vector<Index> counts;
  for (Index h = 0; h < options.counts.size; ++h) {
    const Index count = counts.emplace_back(options.counts[h]);
    if (count < 0 || count > kMostItems) {
      fail("sample", "counts[", h, "] is ", count, ", but must be from 0 to ", kMostItems);
    }
  }
  return counts;
}

template <class Real>
Sample sample_grouped(const ItemBatch& batch, const Strata& strata, const SampleOptions& options,
                      RandomState state, Execution execution) {
  const GroupedWeights<Real> grouped(batch, strata);
  const std::vector<StratumSize> sizes = grouped.sizes(options);
  const bool repeats = with_replacement(options.design);
  const std::vector<Index> counts = options.counts.given()
                                        ? given_counts(options)
                                        : allocate("sample", sizes, options.k, repeats);
  Workspace workspace;
  if (execution.workspace == nullptr) execution.workspace = &workspace;
  Sample parts{{}, {}, {}, options.design};
  parts.index.reserve(options.k);
  parts.probability.reserve(options.k);
  parts.scale.reserve(options.k);
  std::vector<Index> ends;
  SampleOptions own{0, options.design, options.epsilon, options.scaled};
  Index end = 0;
  grouped.each([&](Index h, VectorView<const Real> weights) {
    own.k = repeats && sizes[h].drawable > 0 ? counts[h] : lesser(counts[h], sizes[h].drawable);
    const Index width = sample_width(own.design, weights.size, own.k);
    const auto extended = [&](auto& column) {
      column.resize(end + width);
      return VectorView(column.data() + end, width);
    };
    const SampleOutputs outputs{extended(parts.index), extended(parts.probability),
                                extended(parts.scale)};
    if (own.k > 0) end += sample(weights, own, state.split(strata.first()[h]), outputs, execution);
    ends.push_back(end);
  });
  return in_item_order(parts, ends, strata);
}

inline std::vector<StratumTally> tally(const ItemBatch& batch, const Strata& strata) {
  batch.check();
  std::vector<StratumTally> tallies(strata.size());
  for_checked_items(strata.items(), [&](Index item) {
    tallies[strata[item]].add(batch.checked_weight(item), batch.id(item));
  });
  return tallies;
}

inline void check_strata(const AnyInput& weights, const Strata& strata) {
  if (strata.items() == weights.cols) return;
  fail("sample", "there are ", weights.cols, " weights, but ", strata.items(), " labels of strata");
}

/// The `priority` design. Without strata, it takes all if there are no more than k.
inline Sample sample_by_id(const ItemBatch& batch, const Strata* strata,
                           const SampleOptions& options, RandomState state) {
  if (options.epsilon != 0) {
    fail("sample", "epsilon does not go with priority's ids or strata; add it to the weights");
  }
  std::vector<Index> counts{options.k};
  if (strata != nullptr) {
    counts = options.counts.given() ? given_counts(options)
                                    : allocate("sample", tally(batch, *strata), options.k);
  }
  PriorityStrata highest(counts, state);
  highest.update(batch, [strata](Index item) { return (*strata)[item]; }, [](Index /*item*/) {});
  Sample drawn = highest.sample("sample", strata != nullptr);
  if (!options.scaled) std::ranges::fill(drawn.scale, 1);
  return drawn;
}

inline Sample sample_strata(const ItemBatch& batch, const Strata& strata,
                            const SampleOptions& options, RandomState state,
                            const Execution& execution) {
  const AnyInput& weights = batch.weights;
  batch.check();
  check_strata(weights, strata);
  SampleOptions plain = options;
  if (options.counts.given()) plain.k = 0;
  check_options("sample", plain, strata.size(), weights.cols);
  if (options.lenient) fail("sample", "lenient does not go with strata");
  if (traits(options.design).keyed) return sample_by_id(batch, &strata, options, state);
  if (batch.ids.given()) fail("sample", "ids need the design priority");
  return weights.type == ScalarType::float64
             ? sample_grouped<double>(batch, strata, plain, state, execution)
             : sample_grouped<float>(batch, strata, plain, state, execution);
}

}  // namespace detail

/// One sample from one row of weights, drawn within each stratum and independently of the others.
///
/// `options.k` is the total. It is shared in proportion to the strata's weights, by largest
/// remainder, with at least 2 for each where it has them. Or `options.counts` has each stratum's
/// count, and k is not read. Without replacement, a stratum gives no more than it has. One whose
/// weights are all 0 gives none, unless epsilon is above 0. `ids` are for `priority`, as in a
/// Reservoir, and the index holds positions. O(n), and O(n) memory but for `priority`.
[[nodiscard]] inline Sample sample(const InputRows& weights, const Strata& strata,
                                   const SampleOptions& options, RandomState state,
                                   VectorView<const Index> ids = {},
                                   const Execution& execution = {}) {
  return detail::sample_strata({"sample", weights, ids, 0, 0, execution.path}, strata, options,
                               state, execution);
}

}  // namespace ksubset
