#pragma once

#include "ksubset/cuda/detail/segments.hpp"

namespace ksubset::gpu::detail {

/// The items that one thread holds at a time: kPacks packs of 16 bytes, so that several loads are
/// in flight. Neighbouring threads hold neighbouring packs.
template <class T>
struct Packs {
  using Real = RealOf<T>;
  static constexpr int kPacks = 4;
  static constexpr int kWidth = kPackBytes / sizeof(T);
  static constexpr int kItems = kPacks * kWidth;

  /// The first pack's column, which may be negative, and the columns from pack to pack.
  Index first;
  int step;

  template <class U>
  __device__ static VectorView<U> row_of(U* data, const Layout& layout, Index row) {
    return {data + layout.row_offset(row), layout.cols, layout.col_stride};
  }

  /// Columns outside the row read as `fill`.
  __device__ void load(VectorView<const T> row, Real fill, Real (&items)[kItems]) const {
    const Window window = window_of(row);
    const T* const own = row.data + first * row.stride;
    uint4 packs[kPacks];
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      const int at = p * step;
      if (window.holds_pack(at)) {
        packs[p] = __ldg(reinterpret_cast<const uint4*>(own + at));
      } else {
        packs[p] = gather(own + at * row.stride, row.stride, window.begin - at, window.end - at,
                          convert<T>(fill));
      }
    }
#pragma unroll
    for (int i = 0; i < kItems; ++i)
      items[i] = convert<Real>(bit_cast<Pack>(packs[i / kWidth]).at[i % kWidth]);
  }

  __device__ void store(VectorView<T> row, const Real (&items)[kItems]) const {
    const Window window = window_of(row);
    T* const own = row.data + first * row.stride;
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      const int at = p * step;
      Pack pack;
#pragma unroll
      for (int i = 0; i < kWidth; ++i) pack.at[i] = convert<T>(items[p * kWidth + i]);
      if (window.holds_pack(at)) {
        // Streamed, so that gradients do not push the scores yet to be reread out of the cache.
        __stcs(reinterpret_cast<uint4*>(own + at), bit_cast<uint4>(pack));
      } else if (at < window.end) {
        scatter(own + at * row.stride, row.stride, window.begin - at, window.end - at,
                bit_cast<uint4>(pack));
      }
    }
  }

 private:
  struct alignas(kPackBytes) Pack {
    T at[kWidth];
  };

  /// The row's columns counted from `first`, cut down to 32 bits.
  struct Window {
    int begin;
    int end;
    bool aligned;

    __device__ bool holds_pack(int at) const {
      return aligned && at >= begin && at + kWidth <= end;
    }
  };

  __device__ Window window_of(VectorView<const T> row) const {
    return {
        static_cast<int>(greater<Index>(-first, 0)),
        static_cast<int>(lesser<Index>(row.size - first, 1 << 30)),
        row.stride == 1 && reinterpret_cast<std::uintptr_t>(row.data + first) % kPackBytes == 0};
  }

  // For the ends of a row, and strided rows. Inlined, these double the registers that a kernel
  // needs.
  __noinline__ __device__ static uint4 gather(const T* from, Index stride, int begin, int end,
                                              T fill) {
    Pack pack;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) pack.at[i] = i >= begin && i < end ? from[i * stride] : fill;
    return bit_cast<uint4>(pack);
  }
  __noinline__ __device__ static void scatter(T* to, Index stride, int begin, int end, uint4 bits) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      if (i >= begin && i < end) to[i * stride] = bit_cast<Pack>(bits).at[i];
    }
  }
};

/// task / count and task % count; in 32 bits where they fit, which is several times faster.
__device__ inline void divide(Index task, Index count, Index& quotient, Index& remainder) {
  quotient = (task | count) >> 32 == 0 ? static_cast<unsigned>(task) / static_cast<unsigned>(count)
                                       : task / count;
  remainder = task - quotient * count;
}

}  // namespace ksubset::gpu::detail
