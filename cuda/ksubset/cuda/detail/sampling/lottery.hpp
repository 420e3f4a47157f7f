#pragma once

#include "ksubset/cuda/detail/sampling/crew_room.hpp"

// The designs that draw tickets or uniform items, on the GPU. Each lists in `room.chosen` what its
// twin on the CPU does.

namespace ksubset::gpu::detail {

/// Cumulative tickets for each book of the row. Any thread can find any ticket's holder.
template <class Block>
class CrewLottery {
 public:
  KSUBSET_HD CrewLottery(const CrewRow<Block>& row, const Chances& chances, Index sum,
                         const CrewRoom<Block>& room)
      : unit(ticket_unit(sum)),
        row_(row),
        chances_(chances),
        books_(ceil_div(row.size(), kBookItems)),
        starts_(room.book_starts) {
    room.each(books_, [&](Index book) {
      Index held = 0;
      for_tickets(book, [&](Index, Index tickets) { held += tickets; });
      room.book_starts[book] = held;
    });
    total = room.crew.accumulate(room.book_starts, books_);
  }

  KSUBSET_OUTLINE KSUBSET_HD Holder operator()(Index ticket) const {
    const Index book = Block::upper_bound(starts_, books_, ticket) - 1;
    Index start = starts_[book];
    Holder holder{};
    for_tickets(book, [&](Index item, Index tickets) {
      if (start <= ticket) holder = {item, start, start + tickets};
      start += tickets;
    });
    return holder;
  }

  Index unit;
  Index total = 0;

 private:
  template <class Use>
  KSUBSET_HD void for_tickets(Index book, Use use) const {
    constexpr Index kQuads = kBookItems / 4;
    const Index end = lesser((book + 1) * kQuads, ceil_div(row_.size(), 4));
    const Chances chances = chances_;
    const Index units = unit;
    row_.for_quads(book * kQuads, end, 1, [&](const Quad& quad) {
      KSUBSET_UNROLL
      for (int c = 0; c < 4; ++c) {
        if (c < quad.count) use(quad.first + c, tickets_for(chances(quad.w[c]), units));
      }
    });
  }

  const CrewRow<Block>& row_;
  Chances chances_;
  Index books_;
  const Index* starts_;
};

/// Whether a stratum finds its shared item taken is what the nearest one below it decided that did
/// not itself depend on that. So the chain of strata is a running maximum.
template <class Block>
KSUBSET_HD void list_pivotal(const CrewLottery<Block>& lottery, Index k, Draws draws,
                             const CrewRoom<Block>& room) {
  auto* const strata = reinterpret_cast<Stratum*>(room.keys);
  const auto decision = [&](Index j) {
    const bool takes = strata[j].takes_next(true);
    return takes == strata[j].takes_next(false) ? Highest{2 * j + (takes ? 1 : 0)} : Highest{};
  };
  for (;; draws = draws.aside(0)) {
    room.each(k + 1, [&](Index j) {
      strata[j] = Stratum::draw(lottery, draws, j, lottery.unit, lottery.total);
    });
    Index misfits = 0;
    room.crew.in_order(k + 1, decision, [&](Index j, Highest below) {
      const Index choice = strata[j].choice(below.value % 2 == 1);
      misfits += Stratum::fits(choice, j, k) ? 0 : 1;
      if (j < k) room.chosen[j] = static_cast<ItemId>(choice);
      return below + decision(j);
    });
    if (room.crew.sum(misfits) == 0) return;
  }
}

/// Puts the first k of draws.wide(j) in `room.keys`, sorted. About one falls in each of k buckets.
template <class Block>
KSUBSET_OUTLINE KSUBSET_HD void sort_draws(const Draws& draws, Index k,
                                           const CrewRoom<Block>& room) {
  ItemId* const ends = room.items;
  room.each(k, [&](Index bucket) { ends[bucket] = 0; });
  room.each(k, [&](Index j) { Block::add(ends + ticket_below(draws.wide(j), k), ItemId{1}); });
  room.crew.accumulate(ends, k);
  room.each(k, [&](Index j) {
    const std::uint64_t bits = draws.wide(j);
    room.keys[Block::add(ends + ticket_below(bits, k), ItemId{1})] = bits;
  });
  room.each(k, [&](Index bucket) {
    const Index begin = bucket > 0 ? ends[bucket - 1] : 0;
    insertion_sort(room.keys + begin, ends[bucket] - begin);
  });
}

template <class Block>
KSUBSET_HD void list_uniform(const Draws& draws, Index n, Index k, const CrewRoom<Block>& room) {
  const bool leaves_out = 2 * k > n;
  room.each(Marks::room(n), [&](Index word) { room.marks.words[word] = 0; });
  for (Index drawn = 0, missing = leaves_out ? n - k : k; missing > 0;) {
    Index fresh = 0;
    room.each(missing, [&](Index j) {
      const Index item = ticket_below(draws.wide(drawn + j), n);
      const std::uint32_t bit = Marks::bit(item);
      fresh += (Block::set_bits(room.marks.words + item / 16, bit) & bit) == 0 ? 1 : 0;
    });
    drawn += missing;
    missing -= room.crew.sum(fresh);
  }
  room.marks.list(room.crew, n, !leaves_out, room.chosen);
}

}  // namespace ksubset::gpu::detail
