// The pass that turns most of a stream away. Counts are multiples of 64.

/// words[i] = id_word(state, ids[i]).
inline void id_words(RandomState state, const Index* ids, Index count, std::uint32_t* words) {
  constexpr Index kWidth = kLanes<std::uint64_t>;
  for (Index i = 0; i < count; i += 2 * kWidth) {
    RandomLanes own[2];
    std::memcpy(&own[0], ids + i, sizeof(RandomLanes));
    std::memcpy(&own[1], ids + i + kWidth, sizeof(RandomLanes));
    const RandomLanes positions[] = {own[0] >> 2, own[1] >> 2};
    RandomLanes halves[2][2];
    random_blocks(state, positions, halves);
    KSUBSET_UNROLL
    for (int c = 0; c < 2; ++c) {
      const RandomLanes upper = -(own[c] >> 1 & 1U);
      const RandomLanes pair = (halves[c][0] & ~upper) | (halves[c][1] & upper);
      const auto narrow = __builtin_convertvector(
          pair >> ((own[c] & 1U) << 5), VectorOf<std::uint32_t, KSUBSET_SIMD_BYTES / 2>::Type);
      std::memcpy(words + i + c * kWidth, &narrow, sizeof narrow);
    }
  }
}

/// A bit for each of 64 items, set unless its weight is valid and below `level` times its word.
template <class T>
std::uint64_t may_enter(const T* weights, const std::uint32_t* words, double level) {
  std::uint64_t below = 0;
  KSUBSET_UNROLL
  for (Index i = 0; i < 64; i += kDoubles) {
    const Doubles w = load_doubles(weights + i);
    const Doubles limit = zero_where(w < 0, load_doubles(words + i) * level);
    below |= std::uint64_t{above_bits(limit, magnitude(w))} << i;
  }
  return ~below;
}
