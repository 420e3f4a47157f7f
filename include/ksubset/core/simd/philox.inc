// core/random.hpp's generator, with a position in each 64-bit lane. The upper half of a lane holds
// leftovers between rounds, which the multiplication does not read.

using RandomLanes = Vec<std::uint64_t>;

KSUBSET_INLINE RandomLanes multiply_low(RandomLanes a, std::uint32_t b) {
#if KSUBSET_SIMD_BYTES == 64
  return cast<RandomLanes>(_mm512_maskz_mul_epu32(0xff, cast<__m512i>(a), _mm512_set1_epi64(b)));
#elif KSUBSET_SIMD_BYTES == 32
  return cast<RandomLanes>(_mm256_mul_epu32(cast<__m256i>(a), _mm256_set1_epi64x(b)));
#elif KSUBSET_X86
  return cast<RandomLanes>(_mm_mul_epu32(cast<__m128i>(a), _mm_set1_epi64x(b)));
#elif KSUBSET_NEON
  return vmull_n_u32(vmovn_u64(a), b);
#else
  return (a & 0xffffffffU) * b;
#endif
}

/// The blocks at two vectors of positions, because a round is mostly latency. `halves[c]` has what
/// RandomBlock::wide gives.
KSUBSET_INLINE void random_blocks(RandomState state, const RandomLanes (&positions)[2],
                                  RandomLanes (&halves)[2][2]) {
  RandomLanes x[2][4];
  KSUBSET_UNROLL
  for (int c = 0; c < 2; ++c) {
    x[c][0] = positions[c];
    x[c][1] = positions[c] >> 32;
    x[c][2] = splat(state.stream);
    x[c][3] = splat(state.stream >> 32);
  }
  std::uint64_t key0 = state.seed;
  std::uint64_t key1 = state.seed >> 32;
  KSUBSET_UNROLL
  for (int round = 0; round < kPhiloxRounds; ++round) {
    KSUBSET_UNROLL
    for (auto& y : x) {
      const RandomLanes first = multiply_low(y[0], kPhiloxFactor0);
      const RandomLanes second = multiply_low(y[2], kPhiloxFactor1);
      y[0] = (second >> 32) ^ (y[1] ^ key0);
      y[1] = second;
      y[2] = (first >> 32) ^ (y[3] ^ key1);
      y[3] = first;
    }
    key0 += kPhiloxKeyStep0;
    key1 += kPhiloxKeyStep1;
  }
  KSUBSET_UNROLL
  for (int c = 0; c < 2; ++c) {
    halves[c][0] = (x[c][0] & 0xffffffffU) | x[c][1] << 32;
    halves[c][1] = (x[c][2] & 0xffffffffU) | x[c][3] << 32;
  }
}

/// The words that `random_words` writes at a time.
inline constexpr Index kRandomBatch = 8 * kLanes<std::uint64_t>;

/// words[4 * j + c] = word c of the block at `position + j`. It writes `count` words, rounded up to
/// a multiple of kRandomBatch, which divides 64.
inline void random_words(RandomState state, std::uint64_t position, Index count,
                         std::uint32_t* words) {
  constexpr Index kWidth = kLanes<std::uint64_t>;
  const auto lanes = cast<RandomLanes>(lane_numbers<double>());
  for (Index done = 0; done < count; done += kRandomBatch, position += 2 * kWidth) {
    const RandomLanes positions[] = {lanes + position, lanes + (position + kWidth)};
    RandomLanes halves[2][2];
    random_blocks(state, positions, halves);
    KSUBSET_UNROLL
    for (int c = 0; c < 2; ++c) {
      const RandomLanes low = halves[c][0];
      const RandomLanes high = halves[c][1];
#if KSUBSET_SIMD_BYTES == 64
      const RandomLanes blocks[] = {__builtin_shufflevector(low, high, 0, 8, 1, 9, 2, 10, 3, 11),
                                    __builtin_shufflevector(low, high, 4, 12, 5, 13, 6, 14, 7, 15)};
#elif KSUBSET_SIMD_BYTES == 32
      const RandomLanes blocks[] = {__builtin_shufflevector(low, high, 0, 4, 1, 5),
                                    __builtin_shufflevector(low, high, 2, 6, 3, 7)};
#else
      const RandomLanes blocks[] = {{low[0], high[0]}, {low[1], high[1]}};
#endif
      std::memcpy(words + done + 4 * kWidth * c, &blocks[0], sizeof(RandomLanes));
      std::memcpy(words + done + 4 * kWidth * c + 2 * kWidth, &blocks[1], sizeof(RandomLanes));
    }
  }
}
