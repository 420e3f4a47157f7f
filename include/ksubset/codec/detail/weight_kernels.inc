// The loops over weights and their symbols. Each gives the same bits at every width, so that a
// compressed file does not depend on the processor that wrote it.

template <class T>
KSUBSET_INLINE Vec<T> load_lanes(const T* from) {
  Vec<T> v;
  std::memcpy(&v, from, sizeof v);
  return v;
}

KSUBSET_INLINE Vec<double> unsigned_lanes(Vec<double> v) {
  return cast<Vec<double>>(cast<Vec<std::int64_t>>(v) & INT64_MAX);
}

template <Scalar T>
void widen_weights(const T* from, Index count, double* to) {
  Index i = 0;
  if constexpr (sizeof(T) < sizeof(double)) {
    for (; i + kLanes<float> <= count; i += kLanes<float>) {
      const Vec<float> v = load(from + i);
      store(to + i, widen_half(v, 0));
      store(to + i + kLanes<double>, widen_half(v, 1));
    }
  }
  for (; i < count; ++i) to[i] = convert<double>(from[i]);
}

// These take a `count` that is a multiple of kWeightGroup.

inline double sum_magnitudes(const double* x, Index count) {
  constexpr Index kParts = kWeightGroup / kLanes<double>;
  Vec<double> parts[kParts] = {};
  for (Index i = 0; i < count; i += kWeightGroup) {
    KSUBSET_UNROLL
    for (Index j = 0; j < kParts; ++j) parts[j] += unsigned_lanes(load(x + i + j * kLanes<double>));
  }
  double sums[kWeightGroup];
  std::memcpy(sums, parts, sizeof sums);
  for (Index half = kWeightGroup / 2; half > 0; half /= 2) {
    for (Index j = 0; j < half; ++j) sums[j] += sums[j + half];
  }
  return sums[0];
}

inline void add_magnitudes(const double* x, Index count, double* sums) {
  for (Index i = 0; i < count; i += kLanes<double>) {
    store(sums + i, load(sums + i) + unsigned_lanes(load(x + i)));
  }
}

inline void extend_magnitudes(const double* x, Index count, Magnitudes& range) {
  constexpr Index kParts = 2;
  const Vec<double> infinite = splat(kInf);
  Vec<double> most[kParts] = {};
  Vec<double> minus_least[kParts] = {-infinite, -infinite};
  Vec<std::int64_t> finite = ~Vec<std::int64_t>{};
  for (Index i = 0; i < count; i += kParts * kLanes<double>) {
    KSUBSET_UNROLL
    for (Index j = 0; j < kParts; ++j) {
      const Vec<double> size = unsigned_lanes(load(x + i + j * kLanes<double>));
      most[j] = max(size, most[j]);
      minus_least[j] = max(size > 0 ? -size : -infinite, minus_least[j]);
      finite &= size < infinite;
    }
  }
  range.most = greater(range.most, max_lanes(max(most[0], most[1])));
  range.least = lesser(range.least, -max_lanes(max(minus_least[0], minus_least[1])));
  for (Index j = 0; j < kLanes<double>; ++j) range.finite = range.finite && finite[j] != 0;
}

inline void find_bins(const double* x, Index count, WeightBins bins, Index* places) {
  using Bits = Vec<std::uint64_t>;
  const Vec<double> least = splat(std::bit_cast<double>(bins.base));
  for (Index i = 0; i < count; i += kLanes<double>) {
    const Vec<double> v = load(x + i);
    const Vec<double> size = unsigned_lanes(v);
    const Bits step =
        (((cast<Bits>(size) - cast<Bits>(least)) >> bins.shift) + 1) & cast<Bits>(size >= least);
    const Bits negative = cast<Bits>(v < 0);
    const Bits place = (step ^ negative) - negative + static_cast<std::uint64_t>(bins.zero);
    std::memcpy(places + i, &place, sizeof place);
  }
}

/// Replaces x by (scale x)^2 and y by (scale (x - y))^2, and returns the largest |x - y|. Adding
/// the squares here would let the compiler fuse the two steps on some targets.
inline double square_errors(double* x, double* y, Index count, double scale) {
  Vec<double> most = {};
  for (Index i = 0; i < count; i += kLanes<double>) {
    const Vec<double> error = unsigned_lanes(load(x + i) - load(y + i));
    const Vec<double> a = load(x + i) * scale;
    const Vec<double> b = error * scale;
    most = max(most, error);
    store(x + i, a * a);
    store(y + i, b * b);
  }
  return max_lanes(most);
}

// These take any `count`. `top` is the largest symbol of the alphabet.

inline std::uint16_t largest_symbol(const std::uint16_t* symbols, Index count) {
  Vec<std::uint16_t> lanes = {};
  Index i = 0;
  for (; i + kLanes<std::uint16_t> <= count; i += kLanes<std::uint16_t>) {
    const auto v = load_lanes(symbols + i);
    lanes = v > lanes ? v : lanes;
  }
  std::uint16_t most = 0;
  for (Index j = 0; j < kLanes<std::uint16_t>; ++j) most = greater<std::uint16_t>(most, lanes[j]);
  for (; i < count; ++i) most = greater(most, symbols[i]);
  return most;
}

/// out = (symbols - previous) or, if `Add`, (symbols + previous), modulo top + 1.
template <bool Add>
void step_symbols(const std::uint16_t* symbols, const std::uint16_t* previous, Index count,
                  std::uint16_t top, std::uint16_t* out) {
  using V = Vec<std::uint16_t>;
  const V tops = splat(top);
  const V alphabet = tops + 1;
  Index i = 0;
  for (; i + kLanes<std::uint16_t> <= count; i += kLanes<std::uint16_t>) {
    const V a = load_lanes(symbols + i);
    const V b = load_lanes(previous + i);
    const V result =
        Add ? a + b - (cast<V>(a > tops - b) & alphabet) : a - b + (cast<V>(a < b) & alphabet);
    std::memcpy(out + i, &result, sizeof result);
  }
  for (; i < count; ++i) out[i] = step_symbol<Add>(symbols[i], previous[i], top);
}
