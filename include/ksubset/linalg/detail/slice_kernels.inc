// Norms and gathers wait for memory, so the arithmetic can be generous: floats are widened before
// they are squared, which needs no scaling, and doubles are multiplied by the caller's `factor`.

/// The sums of squares of one vector's lanes, in double.
template <class Real>
struct WideSquares {
  static constexpr int kParts = sizeof(double) / sizeof(Real);
  Vec<double> parts[kParts]{};

  KSUBSET_INLINE void add(Vec<Real> v, double factor) {
    KSUBSET_UNROLL
    for (int part = 0; part < kParts; ++part) {
      Vec<double> wide;
      if constexpr (kParts == 1) {
        wide = v * factor;
      } else {
        wide = widen_half(v, part);
      }
      parts[part] = fma(wide, wide, parts[part]);
    }
  }

  KSUBSET_INLINE void add_to(double* sums) const {
    KSUBSET_UNROLL
    for (int part = 0; part < kParts; ++part, sums += kLanes<double>) {
      store(sums, load(sums) + parts[part]);
    }
  }
};

/// The sum of the squares of `size` contiguous elements of each row.
template <Scalar T>
double sum_squares(const void* from, Index size, const RowBatch& rows, double factor) {
  using Real = RealOf<T>;
  constexpr Index kStep = kLanes<Real>;
  WideSquares<Real> sums[4];
  for (Index row = 0; row < rows.count; ++row) {
    const T* run = static_cast<const T*>(from) + rows.from[row];
    Index i = 0;
    for (; i + 4 * kStep <= size; i += 4 * kStep) {
      KSUBSET_UNROLL
      for (int v = 0; v < 4; ++v) sums[v].add(load(run + i + v * kStep), factor);
    }
    for (; i + kStep <= size; i += kStep) sums[0].add(load(run + i), factor);
    if (i < size) sums[1].add(load_first(run + i, size - i, Real{0}), factor);
  }
  Vec<double> total{};
  KSUBSET_UNROLL
  for (int v = 0; v < 4 * WideSquares<Real>::kParts; ++v) total += sums[v % 4].parts[v / 4];
  return sum_lanes(total);
}

/// Adds each column's squares to its own entry of `sums`, which is padded to whole vectors.
template <Scalar T>
void add_squares(const void* from, Index size, const RowBatch& rows, double factor, double* sums) {
  using Real = RealOf<T>;
  constexpr Index kStep = kLanes<Real>;
  const Index whole = size / kStep * kStep;
  const T* first = static_cast<const T*>(from);
  Index row = 0;
  for (; row + 4 <= rows.count; row += 4) {
    const T* const lines[] = {first + rows.from[row], first + rows.from[row + 1],
                              first + rows.from[row + 2], first + rows.from[row + 3]};
    for (Index i = 0; i < whole; i += kStep) {
      WideSquares<Real> squares;
      KSUBSET_UNROLL
      for (const T* line : lines) squares.add(load(line + i), factor);
      squares.add_to(sums + i);
    }
  }
  for (; row < rows.count; ++row) {
    for (Index i = 0; i < whole; i += kStep) {
      WideSquares<Real> squares;
      squares.add(load(first + rows.from[row] + i), factor);
      squares.add_to(sums + i);
    }
  }
  if (whole == size) return;
  WideSquares<Real> squares;
  for (row = 0; row < rows.count; ++row) {
    squares.add(load_first(first + rows.from[row] + whole, size - whole, Real{0}), factor);
  }
  squares.add_to(sums + whole);
}

/// Writes `slots` runs of one row. A run is contiguous and fills at least one vector; its last
/// vector overlaps the one before, so there is no remainder.
template <Scalar T>
void copy_runs(const void* from, void* to, const Slices& slices, const SlotSource* sources,
               Index slots) {
  using Real = RealOf<T>;
  const Index last = slices.run.size - kLanes<Real>;
  const Index from_stride = slices.items.from;
  const Index to_stride = slices.items.to;
  for (Index slot = 0; slot < slots; ++slot) {
    T* out = static_cast<T*>(to) + slot * to_stride;
    const auto [item, scale] = sources[slot];
    if (item < 0) {
      for (Index i = 0; i < last; i += kLanes<Real>) store(out + i, Vec<Real>{});
      store(out + last, Vec<Real>{});
      continue;
    }
    const T* run = static_cast<const T*>(from) + item * from_stride;
    const Vec<Real> factor = splat(static_cast<Real>(scale));
    for (Index i = 0; i < last; i += kLanes<Real>) store(out + i, load(run + i) * factor);
    store(out + last, load(run + last) * factor);
  }
}

KSUBSET_INLINE Vec<std::int32_t> shuffle_lanes(const Shuffle& shuffle) {
#if KSUBSET_SIMD_BYTES == 64
  const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(shuffle.lanes));
  return cast<Vec<std::int32_t>>(_mm512_maskz_cvtepi8_epi32(0xffff, bytes));
#elif KSUBSET_SIMD_BYTES == 32
  const __m128i bytes = _mm_loadl_epi64(reinterpret_cast<const __m128i*>(shuffle.lanes));
  return cast<Vec<std::int32_t>>(_mm256_cvtepi8_epi32(bytes));
#else
  return Vec<std::int32_t>{shuffle.lanes[0], shuffle.lanes[1], shuffle.lanes[2], shuffle.lanes[3]};
#endif
}

/// Lane i becomes v[lanes[i]], modulo the width.
KSUBSET_INLINE Vec<float> permute_lanes(Vec<float> v, Vec<std::int32_t> lanes) {
#if KSUBSET_SIMD_BYTES == 64
  return _mm512_maskz_permutexvar_ps(0xffff, cast<__m512i>(lanes), v);
#elif KSUBSET_SIMD_BYTES == 32
  return _mm256_permutevar8x32_ps(v, cast<__m256i>(lanes));
#else
  lanes &= 3;
  return Vec<float>{v[lanes[0]], v[lanes[1]], v[lanes[2]], v[lanes[3]]};
#endif
}

/// Gathers columns. KeptSlots columns are near each other, so one load and one shuffle find
/// several, where a gather instruction would load each apart. A store overwrites what the last left
/// over.
template <Scalar T>
void shuffle_rows(const void* from, void* to, const RowRecipe& recipe, const RowBatch& rows) {
  using Real = RealOf<T>;
  const RowRecipe plan = recipe;
  const auto* scales = static_cast<const Real*>(plan.scales);
  for (Index row = 0; row < rows.count; row += 4) {
    const T* in[4];
    T* out[4];
    KSUBSET_UNROLL
    for (int r = 0; r < 4; ++r) {
      in[r] = static_cast<const T*>(from) + rows.from[row + r];
      out[r] = static_cast<T*>(to) + rows.to[row + r];
    }
    for (const Shuffle* step = plan.shuffles; step != plan.shuffles + plan.shuffle_count; ++step) {
      const Index source = step->from;
      const Index target = step->to;
      const Vec<std::int32_t> lanes = shuffle_lanes(*step);
      const Vec<Real> factor = load(scales + target);
      KSUBSET_UNROLL
      for (int r = 0; r < 4; ++r) {
        const Vec<float> found = permute_lanes(cast<Vec<float>>(load(in[r] + source)), lanes);
        store(out[r] + target, cast<Vec<Real>>(zero_where(lanes < 0, found)) * factor);
      }
    }
    for (Index col = plan.rest; col < plan.size; ++col) {
      const Index source = plan.columns[col].item;
      for (int r = 0; r < 4; ++r) {
        out[r][col] = convert<T>(source < 0 ? Real{0} : convert<Real>(in[r][source]) * scales[col]);
      }
    }
  }
}

template <Scalar T>
inline constexpr SliceKernels kSliceKernels{kLanes<RealOf<T>>, sum_squares<T>, add_squares<T>,
                                            copy_runs<T>, shuffle_rows<T>};
