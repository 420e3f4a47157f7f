#pragma once

#include <numeric>

#include "ksubset/sampling/detail/allocation.hpp"
#include "ksubset/sampling/detail/priorities.hpp"
#include "ksubset/sampling/strata.hpp"

// Sorts weights by stratum in two steps, since a processor keeps too few pages in view to write to
// thousands of places. The first step fills a few buckets of neighbouring strata. The second sorts
// one bucket at a time, into memory that is still in the cache when its strata are drawn from.

namespace ksubset::detail {

template <class Real>
class GroupedWeights {
 public:
  GroupedWeights(const ItemBatch& batch, const Strata& strata)
      : strata_(strata),
        shift_(std::clamp(ceil_log2(strata.size()) - 6, 0, 16)),
        starts_(strata.size() + 1),
        totals_(strata.size()),
        zeros_(strata.size()) {
    std::partial_sum(strata.sizes().begin(), strata.sizes().end(), starts_.begin() + 1);
    std::vector<ItemId> ends;
    Index longest = 0;
    for (Index h = 0; h < strata.size(); h = after_bucket(h)) {
      ends.push_back(static_cast<ItemId>(starts_[h]));
      longest = greater(starts_[after_bucket(h)] - starts_[h], longest);
    }
    make_in(memory_, [&](Arena& arena) {
      weights_ = arena.take<Real>(strata.items());
      within_ = arena.take<std::uint16_t>(strata.items());
      return sorted_ = arena.take<Real>(shift_ > 0 ? longest : 0);
    });
    with_data<Real>(batch.weights, 0, [&](const auto* from) {
      for_checked_runs(strata.items(), [&](Index begin, Index end) {
        fill_buckets(batch, from, begin, end, ends.data());
      });
    });
  }

  /// Calls `use(stratum, its weights)` for each in turn. The weights keep their items' order.
  template <class Use>
  void each(Use use) const {
    std::vector<ItemId> ends(Index{1} << shift_);
    for (Index first = 0; first < strata_.size(); first = after_bucket(first)) {
      const Index start = starts_[first];
      const Index last = after_bucket(first);
      if (shift_ > 0) {
        for (Index h = first; h < last; ++h)
          ends[h - first] = static_cast<ItemId>(starts_[h] - start);
        for_checked_runs(starts_[last] - start, [&](Index begin, Index end) {
          sort_bucket(start + begin, start + end, ends.data());
        });
      }
      const Real* const bucket = shift_ > 0 ? sorted_ : weights_ + start;
      for (Index h = first; h < last; ++h) {
        check_interrupt_every<16>(h);
        use(h, VectorView(bucket + (starts_[h] - start), strata_.sizes()[h]));
      }
    }
  }

  [[nodiscard]] std::vector<StratumSize> sizes(const SampleOptions& options) const {
    std::vector<double> totals = totals_;
    if (std::ranges::any_of(totals, [](double total) { return total > 1e290; })) {
      each([&](Index h, VectorView<const Real> own) {
        totals[h] = 0;
        for (Index i = 0; i < own.size; ++i) totals[h] += own[i] * 0x1p-64;
      });
    }
    const double sum = std::accumulate(totals.begin(), totals.end(), 0.0);
    std::vector<StratumSize> out;
    for (Index h = 0; h < strata_.size(); ++h) {
      const Index size = strata_.sizes()[h];
      const Index positives = size - zeros_[h];
      if (options.epsilon == 0) {
        out.push_back(
            {totals[h], positives > 0 && !uses_weights(options.design) ? size : positives});
        continue;
      }
      const double even = static_cast<double>(size) / static_cast<double>(strata_.items());
      const double share = sum > 0 ? totals[h] / sum : even;
      out.push_back({std::fma(options.epsilon, even - share, share), size});
    }
    return out;
  }

 private:
  /// The first stratum of the next bucket.
  [[nodiscard]] Index after_bucket(Index first) const {
    return lesser(first + (Index{1} << shift_), strata_.size());
  }

  template <class T>
  void fill_buckets(const ItemBatch& batch, const T* from, Index begin, Index end, ItemId* ends) {
    const ItemId* const numbers = strata_.numbers().data();
    const Index stride = batch.weights.col_stride;
    const int shift = shift_;
    double* const totals = totals_.data();
    for_groups<4>(begin, end, [&, weights = weights_, within = within_]<int N>(Index item) {
      ItemId h[N];
      ItemId at[N];
      Real w[N];
      KSUBSET_UNROLL
      for (int j = 0; j < N; ++j) {
        h[j] = numbers[item + j];
        w[j] = convert<Real>(from[(item + j) * stride]);
      }
      KSUBSET_UNROLL
      for (int j = 0; j < N; ++j) {
        if (!(w[j] > 0 && w[j] < static_cast<Real>(kInf))) [[unlikely]] {
          if (w[j] != 0) refuse_weight(batch.function, item + j, w[j]);
          ++zeros_[h[j]];
        }
        totals[h[j]] += w[j];
        at[j] = ends[h[j] >> shift]++;
      }
      KSUBSET_UNROLL
      for (int j = 0; j < N; ++j) {
        weights[at[j]] = w[j];
        within[at[j]] = static_cast<std::uint16_t>(h[j]);
      }
    });
  }

  void sort_bucket(Index begin, Index end, ItemId* ends) const {
    const unsigned low_bits = (1U << shift_) - 1;
    for_groups<8>(begin, end,
                  [=, weights = weights_, within = within_, sorted = sorted_]<int N>(Index i) {
                    ItemId at[N];
                    KSUBSET_UNROLL
                    for (int j = 0; j < N; ++j) at[j] = within[i + j] & low_bits;
                    KSUBSET_UNROLL
                    for (int j = 0; j < N; ++j) at[j] = ends[at[j]]++;
                    KSUBSET_UNROLL
                    for (int j = 0; j < N; ++j) sorted[at[j]] = weights[i + j];
                  });
  }

  const Strata& strata_;
  /// A bucket has 2^shift strata.
  int shift_;
  std::vector<Index> starts_;
  std::vector<double> totals_;
  std::vector<ItemId> zeros_;
  Workspace memory_;
  Real* weights_ = nullptr;
  /// The low bits of each weight's stratum.
  std::uint16_t* within_ = nullptr;
  Real* sorted_ = nullptr;
};

}  // namespace ksubset::detail
