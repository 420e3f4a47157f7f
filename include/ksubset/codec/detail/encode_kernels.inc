// The second pass, on a chunk that stays in the first-level cache. One loop turns floats
// into codes and notes the few items of which it is unsure (see uniform_code.hpp). Those are done
// again by the definition, and then the chunk is packed.

/// The items that one step of a loop encodes: four vectors of floats make one of bytes.
inline constexpr Index kCodeBlock = 4 * kLanes<float>;

/// The blocks that hold unsure items, and a bit for each of those.
struct UnsureItems {
  std::uint64_t masks[kCodeChunk / kCodeBlock];
  Index firsts[kCodeChunk / kCodeBlock];
};

/// Writes a block of codes: as bytes, or if `Wide` as 16-bit numbers with `centre` added.
template <bool Wide>
KSUBSET_INLINE void write_codes(const CodeInts (&codes)[4], std::uint16_t centre, Index first,
                                std::uint8_t* to) {
  if constexpr (Wide) {
    write_vector(to + 2 * first, in_order<2>(narrow_ints(codes[0], codes[1])) + centre);
    write_vector(to + 2 * first + kCodeBlock,
                 in_order<2>(narrow_ints(codes[2], codes[3])) + centre);
  } else {
    write_vector(to + first, in_order<4>(narrow_ints(codes)));
  }
}

/// Writes the codes as UniformEstimate has them, and returns the count of blocks in `unsure`.
template <bool Wide, bool Clamps, bool Stochastic>
Index estimate_codes(const UniformEstimate estimate, const float* x, Index count,
                     const std::uint32_t* draws, std::uint8_t* to, UnsureItems& unsure) {
  // The least fraction that is sure, in the lower half of each lane.
  const auto sure = cast<CodeShorts>(splat(2 * estimate.margin + 1));
  Index noted = 0;
  for (Index first = 0; first < count; first += kCodeBlock) {
    CodeWords fixed[4];
    CodeInts codes[4];
    CodeShorts least = sure;
    KSUBSET_UNROLL
    for (Index v = 0; v < 4; ++v) {
      const Index at = first + v * kLanes<float>;
      Vec<float> y = fma(load(x + at), splat(estimate.scale), splat(estimate.offset));
      if constexpr (Clamps) y = min(max(y, splat(estimate.least)), splat(estimate.most));
      fixed[v] = cast<CodeWords>(__builtin_convertvector(y, CodeInts));
      if constexpr (Stochastic)
        fixed[v] += widen(read_vector<HalfBits>(draws + at / 2)) + estimate.margin;
      const auto halves = cast<CodeShorts>(fixed[v]);
      least = halves < least ? halves : least;
      codes[v] = cast<CodeInts>(fixed[v] >> 16);
    }
    write_codes<Wide>(codes, static_cast<std::uint16_t>(estimate.centre), first, to);
    if (differing_bytes(cast<CodeBytes>(least), cast<CodeBytes>(sure)) == 0) [[likely]]
      continue;
    KSUBSET_UNROLL
    for (Index v = 0; v < 4; ++v) {
      codes[v] = (cast<CodeInts>(fixed[v] & 0xffffU) < cast<CodeInts>(sure)) & 1;
    }
    unsure.masks[noted] = differing_bytes(in_order<4>(narrow_ints(codes)), CodeBytes{});
    unsure.firsts[noted++] = first;
  }
  return noted;
}

template <bool Wide>
auto estimator(const GroupEncoder& code) {
  if (code.format.scheme == QuantizeScheme::stochastic) return estimate_codes<Wide, true, true>;
  const bool clamps = code.may_exceed || code.format.scheme == QuantizeScheme::floor;
  return clamps ? estimate_codes<Wide, true, false> : estimate_codes<Wide, false, false>;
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

inline void encode_uniform(const GroupEncoder& code, const ItemRun<const void>& items, Index padded,
                           std::uint64_t draw_block, std::uint8_t* codes) {
  alignas(64) float staged[kCodeChunk];
  const float* x = staged;
  if (items.type == ScalarType::float64) {
    stage_distances(code.uniform, static_cast<const double*>(items.data), items.count, padded,
                    staged);
  } else if (items.type == ScalarType::float32 && code.estimate.origin == 0 &&
             padded == items.count) {
    x = static_cast<const float*>(items.data);
  } else {
    stage_floats(items, padded, static_cast<float>(code.estimate.origin), staged);
    // A zero could be far enough outside the range for its estimate to overflow.
    for (Index i = items.count; i < padded; ++i) staged[i] = staged[0];
  }
  const bool wide = code.format.bits > 8;
  const bool stochastic = code.format.scheme == QuantizeScheme::stochastic;
  alignas(64) std::uint32_t draws[kCodeChunk / 2];
  if (stochastic) random_words(code.random, draw_block, padded / 2, draws);
  UnsureItems unsure;
  const auto estimate = wide ? estimator<true>(code) : estimator<false>(code);
  const Index noted = estimate(code.estimate, x, padded, draws, codes, unsure);

  const AnyInput view = items.view();
  for (Index n = 0; n < noted; ++n) {
    for (std::uint64_t mask = unsure.masks[n]; mask != 0; mask &= mask - 1) {
      const Index item = unsure.firsts[n] + std::countr_zero(mask);
      if (item >= items.count) return;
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
    write_codes<Wide>(codes, 0, first, to);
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

inline void encode_adaptive(const GroupEncoder& code, const ItemRun<const void>& items,
                            Index padded, std::uint8_t* codes) {
  alignas(64) float staged[kCodeChunk];
  const auto* words = reinterpret_cast<const std::byte*>(staged);
  if (items.type == ScalarType::float64) {
    stage_leading_words(static_cast<const double*>(items.data), items.count, padded, staged);
  } else if (items.type == ScalarType::float32 && padded == items.count) {
    words = static_cast<const std::byte*>(items.data);
  } else {
    stage_floats(items, padded, 0, staged);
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

inline void encode_chunk(const GroupEncoder& code, const ItemRun<const void>& items,
                         std::uint64_t draw_block, std::uint32_t* words) {
  if (!code.format.adaptive() && !code.estimate.usable) {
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
