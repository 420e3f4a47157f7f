// A matrix product whose left operand is read through two tables of offsets, so that the patches of
// an image are never written out, and the moves between tensors and vectors of channels round it.

/// A tile of two vectors has as many rows as leave registers for the operands.
inline constexpr int kConvTileRows = KSUBSET_SIMD_BYTES == 64 ? 8 : 6;

KSUBSET_INLINE bool four_in_a_row(const Index* items) {
  return items[1] == items[0] + 1 && items[2] == items[0] + 2 && items[3] == items[0] + 3;
}

/// Asks for the run that is moved next while this one is. Runs are too short for the processor to
/// see them coming.
template <class T>
class RunPrefetcher {
 public:
  KSUBSET_INLINE RunPrefetcher(const T* tensor, const VectorRun& next)
      : items_(next.items), count_(next.count) {
    for (Index l = 0; l < kLanes<T>; ++l) {
      rows_[l] = count_ == 0 ? tensor : tensor + next.lanes.offset(lesser(l, next.lanes.count - 1));
    }
  }

  /// Where the lanes are near each other.
  KSUBSET_INLINE void ends(Index i) const {
    if (i >= count_) return;
    __builtin_prefetch(rows_[0] + items_[i], 0, 2);
    __builtin_prefetch(rows_[kLanes<T> - 1] + items_[i], 0, 2);
  }

  KSUBSET_INLINE void all(Index i) const {
    if (i >= count_) return;
    KSUBSET_UNROLL
    for (int l = 0; l < kLanes<T>; ++l) __builtin_prefetch(rows_[l] + items_[i], 0, 2);
  }

 private:
  const T* rows_[kLanes<T>];
  const Index* items_;
  Index count_;
};

template <class T>
KSUBSET_INLINE Vec<T> times_factor(Vec<T> v, const double* factors, Index i) {
  return factors != nullptr ? v * static_cast<T>(factors[i]) : v;
}

/// Vector i of the run goes to buffer + places[i], times factors[i] if those are given.
template <class T>
void read_lanes(const void* tensor, const VectorRun& run, const VectorRun& next,
                const Index* places, const double* factors, void* buffer) {
  const auto [lanes, items, count] = run;
  const T* const from = static_cast<const T*>(tensor);
  T* const to = static_cast<T*>(buffer);
  const RunPrefetcher<T> prefetch(from, next);
  if (lanes.pick == nullptr && lanes.stride == 1 && lanes.count == kLanes<T>) {
    for (Index i = 0; i < count; ++i) {
      prefetch.ends(i);
      store(to + places[i], times_factor<T>(load(from + lanes.first + items[i]), factors, i));
    }
    return;
  }
  const T* rows[kLanes<T>];
  for (Index l = 0; l < kLanes<T>; ++l) rows[l] = from + lanes.offset(lesser(l, lanes.count - 1));
  for (Index i = 0; i < count;) {
    if constexpr (std::is_same_v<T, float>) {
      if (i + 4 <= count && four_in_a_row(items + i)) {
        prefetch.all(i);
        Vec<float> columns[4];
        load_columns(rows, items[i], columns);
        KSUBSET_UNROLL
        for (int c = 0; c < 4; ++c)
          store(to + places[i + c], times_factor<T>(columns[c], factors, i + c));
        i += 4;
        continue;
      }
    }
    prefetch.ends(i);
    Vec<T> v{};
    KSUBSET_UNROLL
    for (int l = 0; l < kLanes<T>; ++l) v[l] = rows[l][items[i]];
    store(to + places[i], times_factor<T>(v, factors, i));
    ++i;
  }
}

/// Vector i of the run becomes the buffer's vector i.
template <class T>
void write_lanes(const void* buffer, const VectorRun& run, const VectorRun& next, void* tensor) {
  const auto [lanes, items, count] = run;
  const T* const from = static_cast<const T*>(buffer);
  T* const to = static_cast<T*>(tensor) + lanes.first;
  const Index stride = lanes.stride;
  const Index used = lanes.count;
  const RunPrefetcher<T> prefetch(static_cast<const T*>(tensor), next);
  if (stride == 1 && used == kLanes<T>) {
    for (Index i = 0; i < count; ++i) {
      prefetch.ends(i);
      store(to + items[i], load(from + i * kLanes<T>));
    }
    return;
  }
  for (Index i = 0; i < count;) {
    const T* const vector = from + i * kLanes<T>;
    T* const item = to + items[i];
    if constexpr (std::is_same_v<T, float>) {
      if (used == kLanes<T> && i + 4 <= count && four_in_a_row(items + i)) {
        prefetch.all(i);
        Vec<float> columns[4];
        KSUBSET_UNROLL
        for (int c = 0; c < 4; ++c) columns[c] = load(vector + c * kLanes<T>);
        store_columns(item, stride, columns);
        i += 4;
        continue;
      }
    }
    if (used == kLanes<T>) {
      KSUBSET_UNROLL
      for (int l = 0; l < kLanes<T>; ++l) item[l * stride] = vector[l];
    } else {
      for (Index l = 0; l < used; ++l) item[l * stride] = vector[l];
    }
    ++i;
  }
}

template <class T>
void clear_vectors(void* buffer, const Index* places, Index count) {
  for (Index i = 0; i < count; ++i) store(static_cast<T*>(buffer) + places[i], Vec<T>{});
}

/// Adds lane l of each vector to sums[l], in double.
template <class T>
void add_up_vectors(const void* buffer, Index count, double* sums) {
  Vec<double> low{};
  Vec<double> high{};
  for (Index i = 0; i < count; ++i) {
    const Vec<T> v = load(static_cast<const T*>(buffer) + i * kLanes<T>);
    if constexpr (std::is_same_v<T, float>) {
      low += widen_half(v, 0);
      high += widen_half(v, 1);
    } else {
      low += v;
    }
  }
  for (int l = 0; l < kLanes<T>; ++l) {
    sums[l] += l < kLanes<double> ? low[l] : high[l % kLanes<double>];
  }
}

/// `Rows` rows from `row`, and `Vectors` vectors from `vector`, summed in registers.
template <class T, int Rows, int Vectors, bool Lanewise>
KSUBSET_INLINE void multiply_tile(const ProductBlock& block, Index row, Index vector) {
  const T* a[Rows];
  Vec<T> sum[Rows][Vectors];
  KSUBSET_UNROLL
  for (int r = 0; r < Rows; ++r) {
    a[r] = static_cast<const T*>(block.a) + block.rows[row + r];
    // Hides how the pointers are related, or compilers add them up again at every step.
    asm("" : "+r"(a[r]));
    KSUBSET_UNROLL
    for (int v = 0; v < Vectors; ++v) sum[r][v] = Vec<T>{};
  }
  const Index b_pitch = block.b_pitch;
  const T* b = static_cast<const T*>(block.b) + vector * b_pitch;
  const Index* const end = block.steps + block.depth;
#pragma GCC unroll 2
  for (const Index* step = block.steps; step != end; ++step, b += kLanes<T>) {
    Vec<T> right[Vectors];
    KSUBSET_UNROLL
    for (int v = 0; v < Vectors; ++v) right[v] = load(b + v * b_pitch);
    KSUBSET_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Vec<T> left = Lanewise ? load(a[r] + *step) : splat(a[r][*step]);
      KSUBSET_UNROLL
      for (int v = 0; v < Vectors; ++v) sum[r][v] = fma(left, right[v], sum[r][v]);
    }
  }
  const Index c_step = block.c_step;
  KSUBSET_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    T* const column = static_cast<T*>(block.c) + (vector + v) * block.c_pitch;
    T* c = column + row * c_step;
    if (block.start != nullptr) {
      const Vec<T> start = load(static_cast<const T*>(block.start) + (vector + v) * kLanes<T>);
      if (const Index* const c_rows = block.c_rows; Vectors == 1 && c_rows != nullptr) {
        KSUBSET_UNROLL
        for (int r = 0; r < Rows; ++r) store(column + c_rows[row + r], sum[r][v] + start);
      } else {
        KSUBSET_UNROLL
        for (int r = 0; r < Rows; ++r, c += c_step) store(c, sum[r][v] + start);
      }
    } else {
      KSUBSET_UNROLL
      for (int r = 0; r < Rows; ++r, c += c_step) store(c, sum[r][v] + load(c));
    }
  }
}

template <class T>
[[gnu::noinline]] void multiply_pair(const ProductBlock& block, Index row, Index vector) {
  multiply_tile<T, kConvTileRows, 2, false>(block, row, vector);
}

template <class T, bool Lanewise>
void multiply_single(const ProductBlock& block, Index vector) {
  for (Index row = 0; row < block.row_count; row += kSpareRows) {
    multiply_tile<T, kSpareRows, 1, Lanewise>(block, row, vector);
  }
}

/// A strip of rows stays in the first cache while all of b streams past it from the second.
template <class T>
void multiply_block(const ProductBlock& block) {
  const Index paired = block.lanewise ? 0 : block.vectors / 2 * 2;
  for (Index row = 0; row < block.row_count && paired != 0; row += kConvTileRows) {
    const T* const next = static_cast<const T*>(block.a) + block.rows[row + kConvTileRows];
    for (Index v = 0; v < paired; v += 2) {
      // Each tile asks for its share of the next strip, which is too scattered to be foreseen.
      for (Index k = v / 2 * kLanes<T>; k < block.depth; k += paired / 2 * kLanes<T>) {
        const char* const lines = reinterpret_cast<const char*>(next + block.steps[k]);
        KSUBSET_UNROLL
        for (int at = 0; at <= kConvTileRows * KSUBSET_SIMD_BYTES; at += 64) {
          __builtin_prefetch(lines + at);
        }
      }
      multiply_pair<T>(block, row, v);
    }
  }
  const auto single = block.lanewise ? multiply_single<T, true> : multiply_single<T, false>;
  for (Index v = paired; v < block.vectors; ++v) single(block, v);
}

template <class T>
inline constexpr ConvKernels kConvKernels{kLanes<T>,        kConvTileRows,    read_lanes<T>,
                                          write_lanes<T>,   clear_vectors<T>, add_up_vectors<T>,
                                          multiply_block<T>};
