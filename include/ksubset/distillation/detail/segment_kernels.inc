// ThreadPasses of segments.hpp, on vectors. A segment is read once, and stays in the first cache.

template <class Real>
struct SegmentPasses {
  using V = Vec<Real>;
  static constexpr Index kWidth = kLanes<Real>;
  static constexpr Real kLeast = static_cast<Real>(-kInf);

  /// Calls `use(i, vector)` along the segment. A short one is filled with -inf.
  template <class Use>
  KSUBSET_INLINE static void read(const LogitRow<Real>& row, Index segment, Use use) {
    const Index first = segment * kSegmentTokens;
    const Index count = row.end_of(segment) - first;
    if (row.logits.col_stride != 1 || count < kSegmentTokens) {
      Real copy[kSegmentTokens];
      for (Index i = 0; i < count; ++i) copy[i] = row[first + i];
      for (Index i = count; i < kSegmentTokens; ++i) copy[i] = kLeast;
      return read_whole(copy, use);
    }
    const Index at = row.offset + first;
    if (const Index ahead = 2 * kSegmentTokens; first + ahead + count <= row.logits.cols) {
      const auto* const later = static_cast<const char*>(row.logits.address(at + ahead));
      for (Index byte = 0; byte < count * row.logits.element_bytes(); byte += 64) {
        __builtin_prefetch(later + byte);
      }
    }
    if constexpr (sizeof(Real) == sizeof(float)) {
      if (row.logits.type == ScalarType::float16)
        return read_whole(row.logits.template as<Float16>() + at, use);
      if (row.logits.type == ScalarType::bfloat16)
        return read_whole(row.logits.template as<BFloat16>() + at, use);
    }
    read_whole(row.logits.template as<Real>() + at, use);
  }

  template <class T, class Use>
  KSUBSET_INLINE static void read_whole(const T* from, Use use) {
    for (Index i = 0; i < kSegmentTokens; i += kWidth) use(i, load(from + i));
  }

  /// Leaves each token's mass in `masses`. Where all are -inf, exp2 makes 0 of the NaN.
  static Segment<Real> summarize(const LogitRow<Real>& row, Index segment, Real floor, Real ceiling,
                                 Real* masses) {
    V tops = splat(floor);
    Vec<IntOf<Real>> below{};
    read(row, segment, [&](Index i, V x) __attribute__((always_inline)) {
      const auto counts = x < ceiling;
      below -= counts;
      x = counts ? x : splat(kLeast);
      tops = max(x, tops);
      store(masses + i, x);
    });
    const Real top = max_lanes(tops);
    const Real scale = row.scale;
    V sum{};
    for (Index i = 0; i < kSegmentTokens; i += kWidth) {
      const V mass = exp2((load(masses + i) - top) * scale);
      store(masses + i, mass);
      sum += mass;
    }
    return {top, sum_lanes(sum), static_cast<int>(kSegmentTokens - sum_lanes(below))};
  }

  static Index locate(const LogitRow<Real>& row, Index segment, Real top, Real ceiling,
                      double point) {
    Real masses[kSegmentTokens];
    summarize(row, segment, top, ceiling, masses);
    Index i = 0;
    for (; i + kWidth < kSegmentTokens; i += kWidth) {
      const double sum = sum_lanes(load(masses + i));
      if (point < sum) break;
      point -= sum;
    }
    for (; i + 1 < kSegmentTokens && point >= masses[i]; ++i) point -= masses[i];
    while (!(masses[i] > 0)) --i;
    return segment * kSegmentTokens + i;
  }

  static void write_ratios(const LogitRow<Real>& row, Real top, Real factor, const AnyOutput& out,
                           Index offset) {
    if constexpr (sizeof(Real) == sizeof(float)) {
      if (out.type == ScalarType::float16)
        return write_as(row, top, factor, out.as<Float16>() + offset, out.col_stride);
      if (out.type == ScalarType::bfloat16)
        return write_as(row, top, factor, out.as<BFloat16>() + offset, out.col_stride);
    }
    write_as(row, top, factor, out.as<Real>() + offset, out.col_stride);
  }

  template <class T>
  static void write_as(const LogitRow<Real>& row, Real top, Real factor, T* out, Index stride) {
    const Real scale = row.scale;
    T copy[kSegmentTokens];
    for (Index segment = 0; segment < row.segments(); ++segment) {
      const Index first = segment * kSegmentTokens;
      const Index count = row.end_of(segment) - first;
      const bool direct = stride == 1 && count == kSegmentTokens;
      T* const to = direct ? out + first : copy;
      read(row, segment, [=](Index i, V x) __attribute__((always_inline)) {
        store(to + i, factor * exp2((x - top) * scale));
      });
      for (Index i = 0; i < count && !direct; ++i) out[(first + i) * stride] = copy[i];
    }
  }
};
