#pragma once

#include "ksubset/cuda/detail/sampling/crew.hpp"
#include "ksubset/cuda/detail/sampling/quads.hpp"
#include "ksubset/sampling/detail/draws.hpp"

// A crew's passes over a row of weights. A thread takes four neighbours at a time, which is one
// 16-byte load and one Philox block. A pass that picks items leaves a mark for each, and a second,
// over the marks alone, lists them in order.

namespace ksubset::gpu::detail {

/// A word marks 16 items: four in the low half of each byte, so that a thread writes whole bytes.
struct Marks {
  std::uint32_t* words;

  KSUBSET_HD static Index room(Index n) { return ceil_div(n, 16); }
  KSUBSET_HD static std::uint32_t bit(Index item) { return 1U << (item % 16 / 4 * 8 + item % 4); }
  KSUBSET_HD void set_quad(Index first, unsigned bits) const {
    reinterpret_cast<std::uint8_t*>(words)[first / 4] = static_cast<std::uint8_t>(bits);
  }

  /// Lists the items below n that are marked, or those that are not, and returns how many.
  template <class Block>
  KSUBSET_OUTLINE KSUBSET_HD Index list(Crew<Block>& crew, Index n, bool marked,
                                        ItemId* out) const {
    const auto wanted = [&](Index word) {
      const std::uint32_t below_n = n - 16 * word >= 16 ? ~0U : bit(n) - 1;
      return (marked ? words[word] : ~words[word]) & 0x0f0f0f0fU & below_n;
    };
    return crew.in_order(
        room(n), [&](Index word) { return Index{Block::count_bits(wanted(word))}; },
        [&](Index word, Index place) {
          for (std::uint32_t rest = wanted(word); rest != 0; rest &= rest - 1) {
            const Index position = Block::count_bits(~rest & (rest - 1));
            out[place++] = static_cast<ItemId>(16 * word + position / 8 * 4 + position % 8);
          }
          return place;
        });
  }
};

template <class Block>
class CrewRow {
 public:
  KSUBSET_HD CrewRow(Crew<Block>& crew, const AnyInput& weights, Index row, Marks marks)
      : crew_(crew),
        marks_(marks),
        items_{static_cast<const char*>(weights.data) +
                   weights.row_offset(row) * weights.element_bytes(),
               weights.cols, weights.col_stride, weights.type} {}

  [[nodiscard]] KSUBSET_HD Index size() const { return items_.size; }
  KSUBSET_HD double operator[](Index i) const { return items_[i]; }

  /// Calls `use(quad)` for the quads numbered `begin`, `begin + step`, and so on below `end`.
  template <class Use>
  KSUBSET_HD void for_quads(Index begin, Index end, Index step, Use use) const {
    constexpr int kInFlight = 4;    // loads that are issued before the first is waited for
    const RowItems items = items_;  // a copy that stays in registers
    const Index packed = lesser(end, items.packed_quads());
    for (; begin < end; begin += kInFlight * step) {
      Pack packs[kInFlight]{};
      items.with_loader<Block>([&](auto load) {
        KSUBSET_UNROLL
        for (int u = 0; u < kInFlight; ++u) {
          if (begin + u * step < packed) packs[u] = load(begin + u * step);
        }
      });
      KSUBSET_UNROLL
      for (int u = 0; u < kInFlight; ++u) {
        const Index quad = begin + u * step;
        if (quad < end) use(quad < packed ? items.unpack(quad, packs[u]) : items.gather(quad));
      }
    }
  }

  /// Calls `use(item, weight)` for this member's part of the row. It does not wait.
  template <class Use>
  KSUBSET_HD void for_items(Use use) const {
    for_quads(crew_.rank(), ceil_div(size(), 4), crew_.size(), [&](const Quad& quad) {
      KSUBSET_UNROLL
      for (int c = 0; c < 4; ++c) {
        if (c < quad.count) use(quad.first + c, quad.w[c]);
      }
    });
  }

  // These are the passes of WeightRow.

  [[nodiscard]] KSUBSET_OUTLINE KSUBSET_HD Survey survey() const {
    Survey own;
    for_items([&](Index, double w) { own.add(w); });
    return crew_.sum(own);
  }
  [[nodiscard]] KSUBSET_OUTLINE KSUBSET_HD Mass mass(Chances chances, Limbs limbs) const {
    Mass own;
    for_items([&](Index, double w) {
      own = own + limbs.split(w > chances.largest ? 0 : chances.size(w));
    });
    return crew_.sum(own);
  }
  [[nodiscard]] KSUBSET_OUTLINE KSUBSET_HD Capping capping(Chances chances, double level) const {
    Capping own;
    for_items([&](Index, double w) { own.add(w, chances, level); });
    return crew_.sum(own);
  }

  KSUBSET_OUTLINE KSUBSET_HD Index trials(Chances chances, Draws draws, ItemId* out) const {
    return pick(out, [&](const Quad& quad) {
      const RandomBlock random = draws.block(quad.first / 4);
      unsigned bits = 0;
      KSUBSET_UNROLL
      for (int c = 0; c < 4; ++c) {
        if (passes_trial(draws, quad.first + c, random.word[c], chances(quad.w[c])))
          bits |= 1U << c;
      }
      return bits;
    });
  }
  KSUBSET_OUTLINE KSUBSET_HD Index reaching(double level, ItemId* out) const {
    return pick(out, [&](const Quad& quad) {
      unsigned bits = 0;
      KSUBSET_UNROLL
      for (int c = 0; c < 4; ++c) bits |= quad.w[c] >= level ? 1U << c : 0;
      return bits;
    });
  }

 private:
  /// Lists the items whose bits `choose(quad)` sets.
  template <class Choose>
  KSUBSET_HD Index pick(ItemId* out, Choose choose) const {
    const Marks marks = marks_;
    for_quads(crew_.rank(), ceil_div(size(), 4), crew_.size(),
              [&](const Quad& quad) { marks.set_quad(quad.first, choose(quad)); });
    // Bytes past the last quad are never used, but they share its word.
    if (crew_.rank() == 0) {
      for (Index first = round_up(size(), 4); first % 16 != 0; first += 4)
        marks_.set_quad(first, 0);
    }
    crew_.sync();
    return marks_.list(crew_, size(), true, out);
  }

  Crew<Block>& crew_;
  Marks marks_;
  RowItems items_;
};

}  // namespace ksubset::gpu::detail
