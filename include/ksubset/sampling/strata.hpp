#pragma once

#include <concepts>
#include <span>
#include <unordered_map>
#include <vector>

#include "ksubset/core/error.hpp"
#include "ksubset/core/interrupt.hpp"
#include "ksubset/core/workspace.hpp"
#include "ksubset/sampling/detail/inclusion.hpp"

namespace ksubset {
namespace detail {

/// Calls `body<N>(i)` for the N items from i on, with N = Width or 1. A body that counts by key
/// reads all its keys first: on many virtual machines a load waits for every earlier store's
/// address.
template <int Width, class Body>
[[gnu::always_inline]] inline void for_groups(Index begin, Index end, Body body) {
  for (; begin + Width <= end; begin += Width) body.template operator()<Width>(begin);
  for (; begin < end; ++begin) body.template operator()<1>(begin);
}

}  // namespace detail

/// Items in groups of equal labels. The groups are numbered from 0 as they first appear, so no
/// sample depends on how they are labelled. O(n), and quickest for labels from 0 to 2^22.
class Strata {
 public:
  template <std::integral Label>
  explicit Strata(VectorView<Label> labels) : items_(labels.size) {
    if (items_ < 0 || items_ > detail::kMostItems) {
      detail::fail("Strata", "there are ", items_, " labels, but at most ", detail::kMostItems,
                   " fit");
    }
    auto* const numbers = static_cast<Number*>(memory_.reserve(items_ * Index{sizeof(Number)}));
    Slots slots;
    detail::for_checked_runs(items_, [&](Index begin, Index end) {
      detail::for_groups<8>(begin, end, [&, labels, numbers]<int N>(Index item) {
        std::uint64_t own[N];
        KSUBSET_UNROLL
        for (int j = 0; j < N; ++j) own[j] = static_cast<std::uint64_t>(+labels[item + j]);
        KSUBSET_UNROLL
        for (int j = 0; j < N; ++j) {
          Slot& slot = slots[own[j]];
          if (slot.size++ == 0) [[unlikely]]
            slot.number = open(item + j);
          numbers[item + j] = slot.number;
        }
      });
    });
    numbers_ = numbers;
    for (const Index item : first_)
      sizes_.push_back(slots[static_cast<std::uint64_t>(+labels[item])].size);
  }

  template <std::ranges::contiguous_range Labels>
  explicit Strata(const Labels& labels) : Strata(VectorView(labels)) {}

  [[nodiscard]] Index size() const { return std::ssize(first_); }
  [[nodiscard]] Index items() const { return items_; }
  /// An item's stratum.
  Index operator[](Index item) const { return numbers_[item]; }
  [[nodiscard]] std::span<const detail::ItemId> numbers() const {
    return {numbers_, numbers_ + items_};
  }
  /// Each stratum's first item, and its count of items.
  [[nodiscard]] const std::vector<Index>& first() const { return first_; }
  [[nodiscard]] const std::vector<Index>& sizes() const { return sizes_; }

 private:
  using Number = detail::ItemId;
  struct Slot {
    Number number = 0;
    Number size = 0;
  };
  struct Slots {
    std::vector<Slot> small;
    std::unordered_map<std::uint64_t, Slot> large;

    Slot& operator[](std::uint64_t label) {
      return label < small.size() ? small[label] : rare(label);
    }

    [[gnu::noinline]] Slot& rare(std::uint64_t label) {
      if (label >= 1U << 22) return large[label];
      small.resize(label + 1);
      return small[label];
    }
  };

  [[gnu::noinline]] Number open(Index item) {
    first_.push_back(item);
    return static_cast<Number>(first_.size() - 1);
  }

  Index items_;
  Workspace memory_;
  const Number* numbers_ = nullptr;
  std::vector<Index> first_;
  std::vector<Index> sizes_;
};

}  // namespace ksubset
