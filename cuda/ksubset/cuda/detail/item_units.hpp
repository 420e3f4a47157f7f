#pragma once

#include <cstdint>
#include <cstring>

#include "ksubset/codec/detail/quantize_call.hpp"

// A thread of the quantisers moves eight neighbouring items at a time, in 16-byte accesses where
// the memory allows. `Real` is double for doubles, and float for the other types.

namespace ksubset::gpu::detail {

using namespace ::ksubset::detail;

/// As many items as one Philox block serves.
inline constexpr int kUnitItems = kDrawsPerBlock;

struct alignas(16) UnitQuad {
  std::uint32_t word[4];
};

KSUBSET_HD inline void copy_quad(void* to, const void* from) {
#ifdef __CUDA_ARCH__
  *static_cast<uint4*>(to) = *static_cast<const uint4*>(from);
#else
  std::memcpy(to, from, sizeof(UnitQuad));
#endif
}

/// Eight items as they are stored. They are converted apart from being read, so that a thread can
/// have several reads under way.
template <class Real>
struct StoredUnit {
  static constexpr int kQuads = sizeof(Real) / 2;
  UnitQuad quad[kQuads];

  KSUBSET_HD std::uint32_t& word(int i) { return quad[i / 4].word[i % 4]; }
  [[nodiscard]] KSUBSET_HD std::uint32_t word(int i) const { return quad[i / 4].word[i % 4]; }

  KSUBSET_HD void convert_to(ScalarType type, Real (&x)[kUnitItems]) const {
    if constexpr (sizeof(Real) == sizeof(double)) {
      KSUBSET_UNROLL
      for (int i = 0; i < kUnitItems; ++i) {
        x[i] = bit_cast<double>(word(2 * i) | std::uint64_t{word(2 * i + 1)} << 32);
      }
    } else if (type == ScalarType::float32) {
      KSUBSET_UNROLL
      for (int i = 0; i < kUnitItems; ++i) x[i] = bit_cast<float>(word(i));
    } else if (type == ScalarType::float16) {
      convert_halves<Float16>(x);
    } else {
      convert_halves<BFloat16>(x);
    }
  }

  KSUBSET_HD void convert_from(ScalarType type, const Real (&x)[kUnitItems]) {
    if constexpr (sizeof(Real) == sizeof(double)) {
      KSUBSET_UNROLL
      for (int i = 0; i < kUnitItems; ++i) set_double(i, x[i]);
    } else if (type == ScalarType::float32) {
      KSUBSET_UNROLL
      for (int i = 0; i < kUnitItems; ++i) word(i) = bit_cast<std::uint32_t>(x[i]);
    } else if (type == ScalarType::float16) {
      KSUBSET_UNROLL
      for (int i = 0; i < kUnitItems; ++i) set_half(i, Float16(x[i]).bits);
    } else {
      KSUBSET_UNROLL
      for (int i = 0; i < kUnitItems; ++i) set_half(i, BFloat16(x[i]).bits);
    }
  }

  KSUBSET_HD void set_double(int i, double x) {
    word(2 * i) = static_cast<std::uint32_t>(bit_cast<std::uint64_t>(x));
    word(2 * i + 1) = static_cast<std::uint32_t>(bit_cast<std::uint64_t>(x) >> 32);
  }
  /// To be called in the order of the items.
  KSUBSET_HD void set_half(int i, std::uint32_t bits) {
    word(i / 2) = i % 2 == 0 ? bits : word(i / 2) | bits << 16;
  }

 private:
  template <class Half>
  KSUBSET_HD void convert_halves(Real (&x)[kUnitItems]) const {
    KSUBSET_UNROLL
    for (int i = 0; i < kUnitItems; ++i) {
      Half half;
      half.bits = static_cast<std::uint16_t>(word(i / 2) >> (i % 2 * 16));
      x[i] = static_cast<float>(half);
    }
  }
};

/// The items of one group. A unit starts at a multiple of kUnitItems.
template <class Real, class Void>
class GroupItems {
 public:
  KSUBSET_HD GroupItems(const AnyView<Void>& view, const CodeGroups& groups, Index group)
      : view_(view), groups_(groups), group_(group) {
    if (!groups.contiguous || groups.items == 0) return;
    start_ = static_cast<Byte*>(view.address(groups.offset(group, 0)));
    if (reinterpret_cast<std::uintptr_t>(start_) % sizeof(UnitQuad) == 0) {
      aligned_end_ = groups.items - groups.items % kUnitItems;
    }
  }

  /// How many items the unit from `first` on has.
  [[nodiscard]] KSUBSET_HD int count_at(Index first) const {
    return static_cast<int>(lesser<Index>(groups_.items - first, kUnitItems));
  }

  /// The last item of a short unit is repeated.
  [[nodiscard]] KSUBSET_HD StoredUnit<Real> read(Index first) const {
    if (first >= aligned_end_) return read_each(view_, groups_, group_, first);
    StoredUnit<Real> unit{};
    const Byte* const from = start_ + first * view_.element_bytes();
    KSUBSET_UNROLL
    for (int q = 0; q < unit.kQuads; ++q) {
      if (q == 0 || !halves()) copy_quad(&unit.quad[q], from + q * sizeof(UnitQuad));
    }
    return unit;
  }

  KSUBSET_HD void write(Index first, const Real (&x)[kUnitItems]) const {
    if (first >= aligned_end_) {
      KSUBSET_UNROLL
      for (int i = 0; i < kUnitItems; ++i) {
        if (i < count_at(first)) write_one(view_, groups_, group_, first + i, x[i]);
      }
      return;
    }
    StoredUnit<Real> unit{};
    unit.convert_from(view_.type, x);
    Byte* const to = start_ + first * view_.element_bytes();
    KSUBSET_UNROLL
    for (int q = 0; q < unit.kQuads; ++q) {
      if (q == 0 || !halves()) copy_quad(to + q * sizeof(UnitQuad), &unit.quad[q]);
    }
  }

 private:
  using Byte = typename AnyView<Void>::template Element<char>;

  [[nodiscard]] KSUBSET_HD bool halves() const {
    return sizeof(Real) == sizeof(float) && view_.type != ScalarType::float32;
  }

  // These two are kept out of line, or their divisions would take the hot loops' registers.
  [[gnu::noinline]] KSUBSET_HD static StoredUnit<Real> read_each(const AnyView<Void>& view,
                                                                 const CodeGroups& groups,
                                                                 Index group, Index first) {
    StoredUnit<Real> unit{};
    Index at = groups.offset(group, first);
    KSUBSET_UNROLL
    for (int i = 0; i < kUnitItems; ++i) {
      if (i > 0 && first + i < groups.items) {
        at = groups.contiguous ? at + 1 : strided_offset(groups, group, first + i);
      }
      if constexpr (sizeof(Real) == sizeof(double)) {
        unit.set_double(i, view.template as<double>()[at]);
      } else if (view.type == ScalarType::float32) {
        unit.word(i) = bit_cast<std::uint32_t>(view.template as<float>()[at]);
      } else {
        unit.set_half(i, view.template as<std::uint16_t>()[at]);
      }
    }
    return unit;
  }

  [[gnu::noinline]] KSUBSET_HD static void write_one(const AnyView<Void>& view,
                                                     const CodeGroups& groups, Index group,
                                                     Index item, Real x) {
    view.store(groups.offset(group, item), x);
  }

  [[gnu::noinline]] KSUBSET_HD static Index strided_offset(const CodeGroups& groups, Index group,
                                                           Index item) {
    return groups.offset(group, item);
  }

  const AnyView<Void>& view_;
  const CodeGroups& groups_;
  Index group_;
  Byte* start_ = nullptr;
  /// The units below this item are whole, side by side and aligned.
  Index aligned_end_ = 0;
};

}  // namespace ksubset::gpu::detail
