#pragma once

#include "ksubset/cuda/detail/segments.hpp"

namespace ksubset::gpu::detail {

/// The items that one thread holds at a time: kPacks packs of 16 bytes, so that several loads are
/// in flight.
template <class T>
struct Packs {
  static constexpr int kPacks = 4;
  static constexpr int kWidth = kPackBytes / sizeof(T);
  static constexpr int kItems = kPacks * kWidth;
  using Items = RealOf<T>[kItems];
};

/// One thread's way into a row, from column `first` on, which may be negative. It moves the packs
/// at `at`, `at + step`, ...; neighbouring threads start a pack apart.
template <class T, class Void>
class Cursor : Packs<T> {
 public:
  using Packs<T>::kPacks;
  using Packs<T>::kWidth;
  using Real = RealOf<T>;
  using Element = typename AnyView<Void>::template Element<T>;

  __device__ Cursor(const AnyView<Void>& matrix, Index row, Index first)
      : own_(matrix.template as<T>() + matrix.row_offset(row) + first * matrix.col_stride),
        stride_(matrix.col_stride),
        begin_(static_cast<int>(greater<Index>(-first, 0))),
        end_(static_cast<int>(lesser<Index>(matrix.cols - first, 1 << 30))),
        // No pack ends at or below 0, so this turns whole packs off.
        aligned_end_(stride_ == 1 && reinterpret_cast<std::uintptr_t>(own_) % kPackBytes == 0 ? end_
                                                                                              : 0) {
  }

  /// Columns outside the row read as `fill`.
  __device__ void load(int at, int step, Real fill, typename Packs<T>::Items& items) const {
    uint4 packs[kPacks];
    if (whole(at, at + (kPacks - 1) * step)) {
#pragma unroll
      for (int p = 0; p < kPacks; ++p)
        packs[p] = __ldg(reinterpret_cast<const uint4*>(own_ + at + p * step));
    } else {
#pragma unroll
      for (int p = 0; p < kPacks; ++p, at += step) {
        packs[p] = whole(at, at) ? __ldg(reinterpret_cast<const uint4*>(own_ + at))
                                 : gather(own_ + at * stride_, stride_, begin_ - at, end_ - at,
                                          convert<T>(fill));
      }
    }
#pragma unroll
    for (int i = 0; i < kPacks * kWidth; ++i)
      items[i] = convert<Real>(bit_cast<Pack>(packs[i / kWidth]).at[i % kWidth]);
  }

  __device__ void store(int at, int step, const typename Packs<T>::Items& items) const {
#pragma unroll
    for (int p = 0; p < kPacks; ++p, at += step) {
      Pack pack;
#pragma unroll
      for (int i = 0; i < kWidth; ++i) pack.at[i] = convert<T>(items[p * kWidth + i]);
      if (whole(at, at)) {
        // Streamed, so that gradients do not push the scores yet to be reread out of the cache.
        __stcs(reinterpret_cast<uint4*>(own_ + at), bit_cast<uint4>(pack));
      } else if (at < end_) {
        scatter(own_ + at * stride_, stride_, begin_ - at, end_ - at, bit_cast<uint4>(pack));
      }
    }
  }

 private:
  struct alignas(kPackBytes) Pack {
    T at[kWidth];
  };

  /// Whether the packs from `first` to `last` are aligned and inside the row.
  __device__ bool whole(int first, int last) const {
    return first >= begin_ && last + kWidth <= aligned_end_;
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

  Element* own_;
  Index stride_;
  int begin_;
  int end_;
  int aligned_end_;
};

/// task / count and task % count; in 32 bits where they fit, which is several times faster.
__device__ inline void divide(Index task, Index count, Index& quotient, Index& remainder) {
  quotient = (task | count) >> 32 == 0 ? static_cast<unsigned>(task) / static_cast<unsigned>(count)
                                       : task / count;
  remainder = task - quotient * count;
}

}  // namespace ksubset::gpu::detail
