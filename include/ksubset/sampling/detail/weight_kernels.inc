// The passes over a row of weights. Each gives the bits of the scalar formulas in chances.hpp and
// draws.hpp, which also finish its last items.

using Doubles = Vec<double>;
using Wholes = Vec<Index>;
inline constexpr Index kDoubles = kLanes<double>;

KSUBSET_INLINE Doubles load_doubles(const std::uint32_t* from) {
#if KSUBSET_SIMD_BYTES == 64
  const auto words = cast<Wholes>(_mm512_maskz_cvtepu32_epi64(
      0xff, _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from))));
#elif KSUBSET_SIMD_BYTES == 32
  const auto words =
      cast<Wholes>(_mm256_cvtepu32_epi64(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
#else
  const Wholes words{from[0], from[1]};
#endif
  return cast<Doubles>(words | cast<Index>(0x1p52)) - 0x1p52;
}

KSUBSET_INLINE Doubles sizes_of(Doubles w, const Chances& chances) {
  return fma(w, splat(chances.unit), splat(chances.floor));
}

KSUBSET_INLINE Doubles chances_of(Doubles w, const Chances& chances) {
  const Doubles one = splat(1.0);
  return w > chances.largest ? one : min(sizes_of(w, chances) * chances.factor, one);
}

KSUBSET_INLINE Wholes tickets_of(Doubles w, const Chances& chances, Doubles unit) {
  return cast<Wholes>(fma(chances_of(w, chances), unit, splat(0x1p52))) - cast<Index>(0x1p52);
}

template <class T>
struct WeightPasses {
  static Survey survey(const void* weights, Index count) {
    const T* w = static_cast<const T*>(weights);
    constexpr Index kStep = 2 * kLanes<T>;
    Vec<T> largest[2]{};
    Vec<IntOf<T>> positives{};
    Vec<IntOf<T>> valid{};
    Index i = 0;
    for (; i + kStep <= count; i += kStep) {
      KSUBSET_UNROLL
      for (int half = 0; half < 2; ++half) {
        const Vec<T> v = load(w + i + half * kLanes<T>);
        largest[half] = max(v, largest[half]);
        positives -= v > 0;
        valid -= (v >= 0) & (v < static_cast<T>(kInf));
      }
    }
    Survey found{max_lanes(max(largest[0], largest[1])), sum_lanes(positives),
                 i - sum_lanes(valid)};
    for (; i < count; ++i) found.add(w[i]);
    return found;
  }

  static Mass mass(const void* weights, Index count, Chances chances, Limbs limbs) {
    const T* w = static_cast<const T*>(weights);
    Vec<std::uint64_t> highs{};
    Vec<std::uint64_t> lows{};
    Index i = 0;
    for (; i + kDoubles <= count; i += kDoubles) {
      const Doubles v = load_doubles(w + i);
      const Doubles size = zero_where(v > chances.largest, sizes_of(v, chances));
      const Doubles high = size + limbs.high_bias;
      highs += cast<Vec<std::uint64_t>>(high);
      lows += cast<Vec<std::uint64_t>>((size - (high - limbs.high_bias)) + limbs.low_bias);
    }
    const auto biased = static_cast<std::uint64_t>(i);
    Mass sum{sum_lanes(highs) - biased * cast<std::uint64_t>(limbs.high_bias),
             sum_lanes(lows) - biased * cast<std::uint64_t>(limbs.low_bias)};
    for (; i < count; ++i) {
      if (w[i] <= chances.largest) sum = sum + limbs.split(chances.size(w[i]));
    }
    return sum;
  }

  static Capping capping(const void* weights, Index count, Chances chances, double level) {
    const T* w = static_cast<const T*>(weights);
    Wholes reached{};
    Doubles largest{};
    Index i = 0;
    for (; i + kDoubles <= count; i += kDoubles) {
      const Doubles v = load_doubles(w + i);
      const auto reaches = sizes_of(v, chances) >= level;
      reached -= reaches;
      largest = max(zero_where(reaches, v), largest);
    }
    Capping found{sum_lanes(reached), max_lanes(largest)};
    for (; i < count; ++i) found.add(w[i], chances, level);
    return found;
  }

  static void probabilities(const void* weights, Index count, Chances chances, double* out) {
    const T* w = static_cast<const T*>(weights);
    Index i = 0;
    for (; i + kDoubles <= count; i += kDoubles) {
      store(out + i, chances_of(load_doubles(w + i), chances));
    }
    for (; i < count; ++i) out[i] = chances(w[i]);
  }

  static void book_tickets(const void* weights, Index count, Chances chances, Index unit,
                           Index* totals) {
    const T* w = static_cast<const T*>(weights);
    const Doubles units = splat(static_cast<double>(unit));
    for (; count >= kBookItems; count -= kBookItems, w += kBookItems) {
      Wholes sum{};
      KSUBSET_UNROLL
      for (Index i = 0; i < kBookItems; i += kDoubles) {
        sum += tickets_of(load_doubles(w + i), chances, units);
      }
      *totals++ = sum_lanes(sum);
    }
    if (count == 0) return;
    *totals = 0;
    for (Index i = 0; i < count; ++i) *totals += tickets_for(chances(w[i]), unit);
  }

  static void tickets(const void* weights, Index count, Chances chances, Index unit, Index* out) {
    const T* w = static_cast<const T*>(weights);
    const Doubles units = splat(static_cast<double>(unit));
    Index i = 0;
    for (; i + kDoubles <= count; i += kDoubles) {
      const Wholes held = tickets_of(load_doubles(w + i), chances, units);
      std::memcpy(out + i, &held, sizeof held);
    }
    for (; i < count; ++i) out[i] = tickets_for(chances(w[i]), unit);
  }

  static Index trials(const void* weights, Index first, Index count, Chances chances, Draws draws,
                      ItemId* out) {
    const T* w = static_cast<const T*>(weights);
    constexpr Index kRun = 64;  // a bit for each item
    std::uint32_t words[kRun];
    Index passed = 0;
    for (Index begin = 0; begin < count; begin += kRun) {
      const Index size = lesser(kRun, count - begin);
      random_words(draws.state, draws.position((first + begin) / 4), size, words);
      std::uint64_t hopeful = 0;
      Index i = 0;
      for (; i + kDoubles <= size; i += kDoubles) {
        const Doubles limit = chances_of(load_doubles(w + begin + i), chances) * 0x1p32;
        hopeful |= std::uint64_t{above_bits(limit, load_doubles(words + i))} << i;
      }
      for (; i < size; ++i) hopeful |= std::uint64_t{1} << i;
      for (; hopeful != 0; hopeful &= hopeful - 1) {
        i = __builtin_ctzll(hopeful);
        const Index item = first + begin + i;
        out[passed] = static_cast<ItemId>(item);
        passed += passes_trial(draws, item, words[i], chances(w[begin + i])) ? 1 : 0;
      }
    }
    return passed;
  }

  static Index reaching(const void* weights, Index first, Index count, double level, ItemId* out) {
    const T* w = static_cast<const T*>(weights);
    constexpr Index kRun = 64;
    const Vec<T> levels = splat(static_cast<T>(level));
    Index found = 0;
    Index begin = 0;
    for (; begin + kRun <= count; begin += kRun) {
      std::uint64_t lower = 0;
      KSUBSET_UNROLL
      for (Index i = 0; i < kRun; i += kLanes<T>) {
        lower |= std::uint64_t{above_bits(levels, load(w + begin + i))} << i;
      }
      for (std::uint64_t rest = ~lower; rest != 0; rest &= rest - 1) {
        out[found++] = static_cast<ItemId>(first + begin + __builtin_ctzll(rest));
      }
    }
    for (; begin < count; ++begin) {
      if (w[begin] >= level) out[found++] = static_cast<ItemId>(first + begin);
    }
    return found;
  }
};

template <class T>
inline constexpr WeightKernels kWeightKernels{
    WeightPasses<T>::survey,        WeightPasses<T>::mass,         WeightPasses<T>::capping,
    WeightPasses<T>::probabilities, WeightPasses<T>::book_tickets, WeightPasses<T>::tickets,
    WeightPasses<T>::trials,        WeightPasses<T>::reaching};

template <Scalar T>
void widen_halves(const T* from, Index count, float* to) {
  Index i = 0;
  for (; i + kLanes<float> <= count; i += kLanes<float>) store(to + i, load(from + i));
  for (; i < count; ++i) to[i] = static_cast<float>(from[i]);
}
