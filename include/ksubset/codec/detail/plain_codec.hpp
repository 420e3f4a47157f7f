#pragma once

#include <cstdint>

#include "ksubset/codec/detail/group_statistics.hpp"
#include "ksubset/core/any_view.hpp"

// What the kernels compute, one item at a time. This is Path::general.

namespace ksubset::detail {

/// Kernels take at most this many items at once. It is a multiple of 64 and of every count of codes
/// in a word.
inline constexpr Index kCodeChunk = 1920;
/// Item i adds to partial sum i modulo this, at every vector width.
inline constexpr int kMomentLanes = 8;

/// The codes of one group, in whichever scheme.
struct GroupCode {
  CodeFormat format;
  UniformCode uniform;
  AdaptiveCode adaptive;

  GroupCode(const CodeFormat& of, const GroupParameters& parameters) : format(of) {
    if (format.adaptive()) {
      adaptive = AdaptiveCode(format, parameters.value[0]);
    } else {
      uniform = UniformCode(format, parameters.value[0], parameters.value[1]);
    }
  }
};

/// Items that lie side by side.
template <class Void>
struct ItemRun {
  Void* data;
  ScalarType type;
  Index count;

  [[nodiscard]] AnyView<Void> view() const {
    AnyView<Void> all;
    all.data = data;
    all.type = type;
    return all;
  }
};

/// A GroupCode with what the kernels derive from it for encoding.
struct GroupEncoder : GroupCode {
  UniformBounds bounds;
  AdaptiveShifts shifts;
  /// Whether items may lie outside the range.
  bool clamps;
  RandomState random;

  GroupEncoder(const GroupCode& code, ScalarType type, bool may_exceed, RandomState state)
      : GroupCode(code), clamps(may_exceed), random(state) {
    if (format.adaptive()) {
      shifts = AdaptiveShifts(adaptive, type == ScalarType::float64);
    } else {
      bounds = UniformBounds(uniform);
    }
  }
};

inline double sum_moment_lanes(const double (&lanes)[kMomentLanes]) {
  return ((lanes[0] + lanes[4]) + (lanes[2] + lanes[6])) +
         ((lanes[1] + lanes[5]) + (lanes[3] + lanes[7]));
}

struct CodecKernels {
  /// `least` and `most` of one or more items, which may be more than a chunk.
  GroupStatistics (*extremes)(ItemRun<const void> items);
  /// `sum` and `squares`.
  GroupStatistics (*moments)(ItemRun<const void> items, double centre);
  void (*encode)(const GroupEncoder& code, ItemRun<const void> items, std::uint64_t draw_block,
                 std::uint32_t* words);
  void (*decode)(const GroupCode& code, const std::uint32_t* words, ItemRun<void> out);
};

namespace plain_codec {

/// Packs `code(i)` for each i below `count`, asking in order.
template <class CodeAt>
void pack(Index count, int bits, std::uint32_t* words, CodeAt code) {
  for (Index i = 0; i < count; ++words) {
    std::uint32_t word = 0;
    for (int shift = 0; shift + bits <= 32 && i < count; shift += bits) word |= code(i++) << shift;
    *words = word;
  }
}

/// Calls `use(i, code)` for each i below `count`.
template <class Use>
void unpack(const std::uint32_t* words, int bits, Index count, Use use) {
  for (Index i = 0; i < count; ++words) {
    for (int shift = 0; shift + bits <= 32 && i < count; shift += bits) {
      use(i++, *words >> shift & ((1U << bits) - 1));
    }
  }
}

inline GroupStatistics extremes(ItemRun<const void> items) {
  const AnyInput view = items.view();
  GroupStatistics seen;
  for (Index i = 0; i < items.count; ++i) {
    const double x = lesser(view.load(i), kInf);
    seen.merge({x, x});
  }
  return seen;
}

inline GroupStatistics moments(ItemRun<const void> items, double centre) {
  const AnyInput view = items.view();
  double sums[kMomentLanes] = {};
  double squares[kMomentLanes] = {};
  for (Index i = 0; i < items.count; ++i) {
    const double d = view.load(i) - centre;
    sums[i % kMomentLanes] += d;
    squares[i % kMomentLanes] += unfused_product(d, d);
  }
  return {.sum = sum_moment_lanes(sums), .squares = sum_moment_lanes(squares)};
}

inline void encode(const GroupEncoder& code, ItemRun<const void> items, std::uint64_t draw_block,
                   std::uint32_t* words) {
  const AnyInput view = items.view();
  RandomBlock draws{};
  pack(items.count, code.format.bits, words, [&](Index i) {
    if (code.format.adaptive()) return code.adaptive.encode(view.load(i));
    if (code.format.scheme == QuantizeScheme::stochastic && i % kDrawsPerBlock == 0) {
      draws = philox(code.random.seed, code.random.stream, draw_block++);
    }
    return code.uniform.encode(view.load(i), draw_of(draws, static_cast<int>(i % kDrawsPerBlock)));
  });
}

inline void decode(const GroupCode& code, const std::uint32_t* words, ItemRun<void> out) {
  const AnyOutput view = out.view();
  unpack(words, code.format.bits, out.count, [&](Index i, std::uint32_t value) {
    view.store(i,
               code.format.adaptive() ? code.adaptive.decode(value) : code.uniform.decode(value));
  });
}

inline constexpr CodecKernels kCodecKernels{extremes, moments, encode, decode};

}  // namespace plain_codec
}  // namespace ksubset::detail
