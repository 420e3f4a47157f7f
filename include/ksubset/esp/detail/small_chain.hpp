#pragma once

#include "ksubset/esp/detail/record.hpp"

// chain.hpp for short rows, where solving costs more than reading. Sizes are constants and there
// are no branches, so each SIMD lane, or each GPU thread, solves a row of its own. The shift is
// exactly the (2K - 1)-th score, and the head is the 2K - 2 places above it; a place that only
// ties with the shift is absent from the head, since its item is in the tail. Any k <= K will do.

namespace ksubset::detail {

/// The K that serves a k, for k up to kShortTerms.
constexpr int small_degree(Index k) { return k <= 2 ? 2 : k <= 5 ? 5 : kShortTerms; }

/// D is double, or a vector of doubles.
template <int K, class D>
struct SmallChain {
  static constexpr int kHeads = 2 * K - 2;

  /// Given to `forward`: 1 or 0 for each place, the next place's weight over its own, and p_m.
  D present[kHeads];
  D gap[kHeads];
  D power_sums[K];
  /// From `forward`, as in Ratios, with the places' scores as the levels.
  D ratio[K];
  /// Given to `backward`, which overwrites it.
  D upstream[K + 1];
  /// From `backward`: the gradient at each place, and a Record's coefficients.
  D slope[kHeads];
  D coefficients[K];

  [[gnu::always_inline]] KSUBSET_HD void forward() {
    D* const tail = products_[kHeads];
    tail[0] = D{} + 1;
    KSUBSET_UNROLL
    for (int j = 1; j <= K; ++j) {
      D sum{};
      KSUBSET_UNROLL
      for (int i = 0; i < j; ++i) sum = tail[i] * power_sums[j - 1 - i] - sum;
      tail[j] = sum * (1.0 / j);
    }
    KSUBSET_UNROLL
    for (int i = kHeads - 1; i >= 0; --i) {
      D span = products_[i][0] = D{} + 1;
      KSUBSET_UNROLL
      for (int j = 1; j <= K; ++j) {
        if (i + j <= kHeads) span *= gap[i + j - 1];
        products_[i][j] = products_[i + 1][j - 1] * present[i] + products_[i + 1][j] * span;
      }
    }
    KSUBSET_UNROLL
    for (int j = 1; j <= K; ++j) {
      // A coefficient is at least 1, or it is 0 and then so is all that this multiplies.
      inverse_[j] = 1 / (products_[0][j] + 1e-300);
      ratio[j - 1] = j == 1 ? products_[0][1] : products_[0][j] * inverse_[j - 1];
    }
  }

  [[gnu::always_inline]] KSUBSET_HD void backward() {
    D* const adjoint = upstream;
    KSUBSET_UNROLL
    for (int j = 1; j <= K; ++j) adjoint[j] *= inverse_[j];
    KSUBSET_UNROLL
    for (int i = 0; i < kHeads; ++i) {
      D sum{};
      D span = D{} + 1;
      KSUBSET_UNROLL
      for (int j = 1; j <= K; ++j) {
        if (i + j <= kHeads) span *= gap[i + j - 1];
        sum += adjoint[j] * products_[i + 1][j - 1];
        adjoint[j] *= span;
        if (j < K) adjoint[j] += adjoint[j + 1] * present[i];
      }
      slope[i] = sum;
    }
    KSUBSET_UNROLL
    for (int m = 1; m <= K; ++m) {
      D sum{};
      KSUBSET_UNROLL
      for (int j = m; j <= K; ++j) sum += adjoint[j] * products_[kHeads][j - m];
      coefficients[m - 1] = m % 2 == 1 ? sum : -sum;
    }
  }

 private:
  D products_[kHeads + 1][K + 1];
  D inverse_[K + 1];
};

}  // namespace ksubset::detail
