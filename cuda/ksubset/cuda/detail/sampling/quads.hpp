#pragma once

#include "ksubset/core/any_view.hpp"

// Reads a row of any Scalar four items at a time, with the type as a value, so that the kernel is
// compiled once.

namespace ksubset::gpu::detail {

using namespace ::ksubset::detail;

/// Four neighbouring weights, of which `count` are in the row. The rest are 0.
struct Quad {
  Index first;
  int count;
  double w[4];
};

/// The bytes of a quad. A half type fills `low` alone.
struct alignas(16) Pack {
  std::uint64_t low;
  std::uint64_t high;
};

struct RowItems {
  const void* data;
  Index size;
  Index stride;
  ScalarType type;

  KSUBSET_HD double operator[](Index i) const {
    AnyInput view;
    view.data = data;
    view.type = type;
    return view.load(i * stride);
  }

  /// How many quads can each be read in one load.
  [[nodiscard]] KSUBSET_HD Index packed_quads() const {
    const std::uintptr_t bytes = type == ScalarType::float32 ? 16 : 8;
    const bool aligned = reinterpret_cast<std::uintptr_t>(data) % bytes == 0;
    return stride == 1 && type != ScalarType::float64 && aligned ? size / 4 : 0;
  }

  [[nodiscard]] KSUBSET_HD Quad unpack(Index number, const Pack& pack) const {
    Quad quad{4 * number, 4, {}};
    KSUBSET_UNROLL
    for (int c = 0; c < 4; ++c) {
      const auto word = static_cast<std::uint32_t>((c < 2 ? pack.low : pack.high) >> (c % 2 * 32));
      const auto half = static_cast<std::uint16_t>(pack.low >> (16 * c));
      quad.w[c] = type == ScalarType::float32   ? bit_cast<float>(word)
                  : type == ScalarType::float16 ? static_cast<float>(bit_cast<Float16>(half))
                                                : bit_cast<float>(std::uint32_t{half} << 16);
    }
    return quad;
  }

  [[nodiscard]] KSUBSET_HD Quad gather(Index number) const { return gather(*this, 4 * number); }

 private:
  KSUBSET_OUTLINE KSUBSET_HD static Quad gather(RowItems items, Index first) {
    Quad quad{first, static_cast<int>(lesser<Index>(4, items.size - first)), {}};
    KSUBSET_UNROLL
    for (int c = 0; c < 4; ++c) {
      // Reading the last item again keeps the four loads free of branches.
      const double w = items[lesser(first + c, items.size - 1)];
      quad.w[c] = c < quad.count ? w : 0;
    }
    return quad;
  }
};

}  // namespace ksubset::gpu::detail
