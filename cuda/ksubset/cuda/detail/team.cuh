#pragma once

#include "ksubset/cuda/detail/plan.hpp"

// Teams on the GPU; core/team.hpp has the interface. Their size is a power of two that is given at
// run time, so that one kernel serves short rows and long. Sums are taken in a fixed order.

namespace ksubset::gpu::detail {

/// From Hopper on, a call's next kernel is launched while this one runs. Each begins here: it lets
/// the next one start, and waits until the one before it has finished.
__device__ inline void follow_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Neighbouring lanes of one warp.
class WarpTeam {
 public:
  __device__ explicit WarpTeam(int size)
      : size_(size),
        mask_((0xffffffffU >> (kWarp - size))
              << (threadIdx.x % kWarp & -static_cast<unsigned>(size))) {}

  __device__ int rank() const { return static_cast<int>(threadIdx.x) & (size_ - 1); }
  __device__ int size() const { return size_; }
  __device__ void sync() const { __syncwarp(mask_); }

  template <class T, class Combine>
  __device__ T reduce(T x, Combine combine) const {
#pragma unroll 1
    for (int gap = size_ / 2; gap > 0; gap /= 2) x = combine(x, __shfl_xor_sync(mask_, x, gap));
    return x;
  }
  template <class T>
  __device__ T sum(T x) const {
    return reduce(x, [](T a, T b) { return a + b; });
  }
  template <class T>
  __device__ T max(T x) const {
    return reduce(x, [](T a, T b) { return greater(a, b); });
  }
  __device__ int sum_before(int x) const {
    int through = x;
    for (int gap = 1; gap < size_; gap *= 2) {
      const int lower = __shfl_up_sync(mask_, through, gap, size_);
      if (rank() >= gap) through += lower;
    }
    return through - x;
  }

 private:
  int size_;
  unsigned mask_;
};

/// Part of a warp, a warp, or the whole block.
class DeviceTeam {
 public:
  /// `exchange` is shared memory, eight bytes for each warp.
  __device__ DeviceTeam(int size, void* exchange)
      : lanes_(lesser(size, kWarp)), size_(size), exchange_(exchange) {}

  __device__ int rank() const { return static_cast<int>(threadIdx.x) & (size_ - 1); }
  __device__ int size() const { return size_; }
  __device__ WarpTeam front(int most) const { return WarpTeam(lesser(lanes_.size(), most)); }
  __device__ static int claim(int* counter) { return atomicAdd(counter, 1); }
  __device__ void sync() const {
    if (size_ > kWarp) {
      __syncthreads();
    } else {
      lanes_.sync();
    }
  }

  template <class T>
  __device__ T sum(T x) const {
    x = lanes_.sum(x);
    return size_ > kWarp ? across_warps(x, T{0}, size_ / kWarp, [](T a, T b) { return a + b; }) : x;
  }
  template <class T>
  __device__ T max(T x) const {
    x = lanes_.max(x);
    return size_ > kWarp ? across_warps(x, x, size_ / kWarp, [](T a, T b) { return greater(a, b); })
                         : x;
  }
  __device__ int sum_before(int x) const {
    const int before = lanes_.sum_before(x);
    if (size_ <= kWarp) return before;
    return across_warps(lanes_.sum(x), before, rank() / kWarp, [](int a, int b) { return a + b; });
  }

 private:
  /// Combines `start` with the `x` of the first `warps` warps.
  template <class T, class Combine>
  __device__ T across_warps(T x, T start, int warps, Combine combine) const {
    T* slots = static_cast<T*>(exchange_);
    __syncthreads();
    if (lanes_.rank() == 0) slots[rank() / kWarp] = x;
    __syncthreads();
#pragma unroll 1
    for (int warp = 0; warp < warps; ++warp) start = combine(start, slots[warp]);
    return start;
  }

  WarpTeam lanes_;
  int size_;
  void* exchange_;
};

}  // namespace ksubset::gpu::detail
