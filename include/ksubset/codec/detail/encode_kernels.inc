// The second pass, on a chunk that stays in the first-level cache. A branch-free loop turns floats
// into codes and notes the few items of which it is unsure (see uniform_code.hpp). Those are done
// again by the definition, and then the chunk is packed.

/// The items that one step of a loop encodes: four vectors of floats make one of bytes.
inline constexpr Index kCodeBlock = 4 * kLanes<float>;

/// The blocks that hold unsure items, and which those are.
struct UnsureItems {
  std::uint64_t masks[kCodeChunk / kCodeBlock + 1];
  Index firsts[kCodeChunk / kCodeBlock + 1];
};

/// Writes a block of codes, as 16-bit numbers if `Wide`, and otherwise as bytes.
template <bool Wide>
KSUBSET_INLINE void write_codes(const CodeInts (&codes)[4], Index first, std::uint8_t* to) {
  if constexpr (Wide) {
    write_vector(to + 2 * first, in_order<2>(narrow_ints(codes[0], codes[1])));
    write_vector(to + 2 * first + kCodeBlock, in_order<2>(narrow_ints(codes[2], codes[3])));
  } else {
    write_vector(to + first, in_order<4>(narrow_ints(codes)));
  }
}

/// Writes the lower bounds of the codes, and returns the count of blocks noted in `unsure`.
template <bool Wide, bool Stochastic>
Index bound_codes(const GroupEncoder& code, const float* x, Index count, float origin,
                  const std::uint32_t* draws, std::uint8_t* to, UnsureItems& unsure) {
  const Vec<float> scales[] = {splat(code.bounds.scale[0]), splat(code.bounds.scale[1])};
  const Vec<float> offsets[] = {splat(code.bounds.offset[0]), splat(code.bounds.offset[1])};
  const auto top_bytes = splat(static_cast<std::uint8_t>(code.uniform.top));
  const auto top_shorts = splat(static_cast<std::uint16_t>(code.uniform.top));
  Index noted = 0;
  for (Index first = 0; first < count; first += kCodeBlock) {
    CodeInts bounds[2][4];
    KSUBSET_UNROLL
    for (Index v = 0; v < 4; ++v) {
      const Index at = first + v * kLanes<float>;
      const Vec<float> d = load(x + at) - origin;
      KSUBSET_UNROLL
      for (int side = 0; side < 2; ++side) {
        Vec<float> offset = offsets[side];
        if constexpr (Stochastic) {
          const auto draw = cast<CodeInts>(widen(read_vector<HalfBits>(draws + at / 2)));
          offset = fma(__builtin_convertvector(draw, Vec<float>), splat(kDrawUnit), offset);
        }
        bounds[side][v] = __builtin_convertvector(fma(d, scales[side], offset), CodeInts);
      }
    }
    // Only the upper bound can pass the top code.
    std::uint64_t mask = 0;
    if constexpr (Wide) {
      CodeShorts gaps[2];
      KSUBSET_UNROLL
      for (Index h = 0; h < 2; ++h) {
        const CodeShorts lower = narrow_ints(bounds[0][2 * h], bounds[0][2 * h + 1]);
        const CodeShorts upper = narrow_ints(bounds[1][2 * h], bounds[1][2 * h + 1]);
        gaps[h] = (upper < top_shorts ? upper : top_shorts) - lower;
        write_vector(to + 2 * first + h * kCodeBlock, in_order<2>(lower));
      }
      mask = differing_bytes(narrow_shorts(gaps[0], gaps[1]), CodeBytes{});
    } else {
      const CodeBytes lower = narrow_ints(bounds[0]);
      const CodeBytes upper = narrow_ints(bounds[1]);
      write_vector(to + first, in_order<4>(lower));
      mask = differing_bytes(lower, upper < top_bytes ? upper : top_bytes);
    }
    unsure.masks[noted] = mask;
    unsure.firsts[noted] = first;
    noted += mask != 0;
  }
  return noted;
}

KSUBSET_INLINE void replace_code(std::uint8_t* codes, bool wide, Index item, std::uint32_t code) {
  if (wide) return write_vector(codes + 2 * item, static_cast<std::uint16_t>(code));
  codes[item] = static_cast<std::uint8_t>(code);
}

/// Writes x - low as floats, with x clamped to the range, and then zeros up to `padded`.
inline void stage_distances(const UniformCode& code, const double* x, Index count, Index padded,
                            float* to) {
  const auto low = splat(code.low);
  const auto high = splat(code.high);
  for (Index i = 0; i < padded; i += kLanes<double>) {
    const auto v = count - i >= kLanes<double> ? load(x + i)
                   : i < count                 ? load_first(x + i, count - i, code.low)
                                               : low;
    write_vector(to + i, __builtin_convertvector(min(max(v, low), high) - low, HalfFloats));
  }
}

inline void encode_uniform(const GroupEncoder& code, ItemRun<const void> items, Index padded,
                           std::uint64_t draw_block, std::uint8_t* codes) {
  alignas(64) float staged[kCodeChunk];
  const float* x = staged;
  float origin = 0;
  if (items.type == ScalarType::float64) {
    stage_distances(code.uniform, static_cast<const double*>(items.data), items.count, padded,
                    staged);
  } else {
    origin = static_cast<float>(code.uniform.low);
    if (items.type == ScalarType::float32 && !code.clamps && padded == items.count) {
      x = static_cast<const float*>(items.data);
    } else {
      stage_floats(items, padded, origin, static_cast<float>(code.uniform.high), origin, staged);
    }
  }
  const bool wide = code.format.bits > 8;
  const bool stochastic = code.format.scheme == QuantizeScheme::stochastic;
  alignas(64) std::uint32_t draws[kCodeChunk / 2];
  if (stochastic) random_words(code.random, draw_block, padded / 2, draws);
  const auto bound = wide ? (stochastic ? bound_codes<true, true> : bound_codes<true, false>)
                          : (stochastic ? bound_codes<false, true> : bound_codes<false, false>);
  UnsureItems unsure;
  const Index noted = bound(code, x, padded, origin, draws, codes, unsure);

  const AnyInput view = items.view();
  for (Index n = 0; n < noted; ++n) {
    for (std::uint64_t mask = unsure.masks[n]; mask != 0; mask &= mask - 1) {
      const Index bit = std::countr_zero(mask);  // in the order that narrowing leaves
      const Index item =
          unsure.firsts[n] + (bit >> 2 & 3) * kLanes<float> + (bit >> 4) * 4 + (bit & 3);
      const std::uint32_t draw = stochastic ? draws[item / 2] >> (item % 2 * 16) & 0xffffU : 0;
      replace_code(codes, wide, item, code.uniform.encode(view.load(item), draw));
    }
  }
}

/// AdaptiveShifts::encode, on the leading words of the items.
template <bool Wide>
void shift_codes(const AdaptiveShifts shifts, const std::byte* words, Index count,
                 std::uint8_t* to) {
  const auto least = splat<std::int32_t>(1);
  const auto top = splat(shifts.top);
  for (Index first = 0; first < count; first += kCodeBlock) {
    CodeInts codes[4];
    KSUBSET_UNROLL
    for (Index v = 0; v < 4; ++v) {
      const auto word = read_vector<CodeInts>(words + 4 * (first + v * kLanes<float>));
      const CodeInts size = word & 0x7fffffff;
      const CodeInts odd = (size >> shifts.dropped | shifts.always_odd) & 1;
      CodeInts kept =
          ((size + ((1 << (shifts.dropped - 1)) - 1) + odd) >> shifts.dropped) - shifts.origin;
      kept = kept > least ? kept : least;
      kept = kept < top ? kept : top;
      codes[v] = (kept | (word >> 31 & (shifts.top + 1))) & (size > shifts.zero_limit);
    }
    write_codes<Wide>(codes, first, to);
  }
}

/// Writes the upper word of each double, odd if its lower word is not 0, and zeros up to `padded`.
inline void stage_leading_words(const double* x, Index count, Index padded, float* to) {
  using HalfWords = VectorOf<std::uint32_t, KSUBSET_SIMD_BYTES / 2>::Type;
  for (Index i = 0; i < padded; i += kLanes<double>) {
    const auto v = count - i >= kLanes<double> ? load(x + i)
                   : i < count                 ? load_first(x + i, count - i, 0)
                                               : Vec<double>{};
    const auto bits = cast<Vec<std::uint64_t>>(v);
    write_vector(to + i, __builtin_convertvector(
                             (bits | ((bits & 0xffffffffU) + 0xffffffffU)) >> 32, HalfWords));
  }
}

inline void encode_adaptive(const GroupEncoder& code, ItemRun<const void> items, Index padded,
                            std::uint8_t* codes) {
  alignas(64) float staged[kCodeChunk];
  const auto* words = reinterpret_cast<const std::byte*>(staged);
  if (items.type == ScalarType::float64) {
    stage_leading_words(static_cast<const double*>(items.data), items.count, padded, staged);
  } else if (items.type == ScalarType::float32 && padded == items.count) {
    words = static_cast<const std::byte*>(items.data);
  } else {
    stage_floats(items, padded, -kFloatInf, kFloatInf, 0, staged);
  }
  const bool wide = code.format.bits > 8;
  const AdaptiveShifts& shifts = code.shifts;
  (wide ? shift_codes<true> : shift_codes<false>)(shifts, words, padded, codes);
  if (shifts.zero_limit >= shifts.least_normal) return;
  for (Index first = 0; first < padded; first += kLanes<float>) {
    const CodeInts size = read_vector<CodeInts>(words + 4 * first) & 0x7fffffff;
    const CodeInts subnormal = (size > shifts.zero_limit) & (size <= shifts.least_normal);
    if (differing_bytes(cast<CodeBytes>(subnormal), CodeBytes{}) == 0) continue;
    for (Index i = first; i < lesser(items.count, first + kLanes<float>); ++i) {
      replace_code(codes, wide, i, code.adaptive.encode(items.view().load(i)));
    }
  }
}

inline void encode_chunk(const GroupEncoder& code, ItemRun<const void> items,
                         std::uint64_t draw_block, std::uint32_t* words) {
  if (!code.format.adaptive() && !code.bounds.usable) {
    return plain_codec::encode(code, items, draw_block, words);
  }
  const Index padded = round_up(items.count, kCodeBlock);
  const bool already_packed = code.format.bits % 8 == 0 && padded == items.count;
  alignas(64) std::uint8_t unpacked[2 * kCodeRoom];
  std::uint8_t* const codes = already_packed ? reinterpret_cast<std::uint8_t*>(words) : unpacked;
  if (code.format.adaptive()) {
    encode_adaptive(code, items, padded, codes);
  } else {
    encode_uniform(code, items, padded, draw_block, codes);
  }
  if (!already_packed) pack_chunk(codes, items.count, code.format.bits, words);
}
