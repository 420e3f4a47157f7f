#pragma once

#include "ksubset/core/parallel_rows.hpp"
#include "ksubset/distillation/detail/target_draw.hpp"
#include "ksubset/distillation/detail/vector_passes.hpp"

// With p = softmax(logits / temperature), k distinct tokens are drawn with chances pi = min(1, c p)
// and weighted by p / pi. So a row's weights sum to 1, and their mean over draws is p. No unbiased
// estimate with k entries has a smaller sum of variances.
//  - A row's indices ascend. -inf masks a token, as does a logit whose weight would underflow. A
//    row with fewer than k others keeps them all, and ends in index -1 and weight 0.
//  - A draw depends on the state, the row's position and its logits. Another instruction set or
//    device rounds otherwise, and so draws another token about once in 1e6.
//  - NaN or +inf throws std::invalid_argument, as do bad options and shapes.

namespace ksubset {
namespace detail {

template <class Real>
struct TargetDrawWorker {
  TargetDraw<Real, SoloTeam, VectorPasses<Real>> draw;
  RandomState state;

  /// Returns how many rows have a fault.
  double run(Index begin, Index end) {
    const FlushDenormals flush;
    double faults = 0;
    for (Index row = begin; row < end; ++row) faults += draw.run(row, state) ? 0 : 1;
    return faults;
  }
};

inline void report_logit(const TargetDrawCall& call) {
  for (Index row = 0; row < call.logits.rows; ++row) {
    for (Index token = 0; token < call.logits.cols && !(call.weight.get(row) >= 0); ++token) {
      if (const double x = call.logits.get(row, token); !(x < kInf)) {
        fail(call.function, "the logit of token ", token, " in row ", row, " is ",
             x == x ? x : kNaN, ", but logits must be finite or -inf");
      }
    }
  }
}

}  // namespace detail

/// `index` and `weight` have k columns. It reads the logits once, and writes no softmax.
template <Scalar T>
void sample_targets(MatrixView<T> logits, const TargetOptions& options, RandomState state,
                    MatrixView<Index> index, const AnyOutput& weight,
                    const Execution& execution = {}) {
  using namespace detail;
  const TargetDrawCall call(logits, options, index, weight);
  const VectorPasses<RealOf<T>> passes{resolve_path(call.function, execution.path)};
  const double faults = parallel_rows(execution, logits.rows, logits.cols, [&](Arena& arena) {
    return TargetDrawWorker<RealOf<T>>{{arena, SoloTeam(), passes, call}, state};
  });
  if (faults > 0) report_logit(call);
}

}  // namespace ksubset
