#pragma once

#include "ksubset/core/parallel_rows.hpp"
#include "ksubset/distillation/detail/loss_row.hpp"
#include "ksubset/distillation/detail/vector_passes.hpp"

// A row's loss is -sum(weight * log_softmax(logits / temperature)[index]). With W the sum of its
// weights, the gradient is (W * softmax - weight) / temperature. Both are linear in the weights, so
// over the draws of sample_targets their means are those of the dense cross-entropy.
//  - A row with no targets has loss and gradient 0, whatever its logits are.
//  - A target at -inf makes the loss infinite. NaN or +inf makes the row NaN.
//  - Bad targets, options and shapes throw std::invalid_argument before anything is written.
//
// For a vocabulary in parts, take each part's summary. With d = the whole's log-sum-exp less the
// part's, the loss is the sum of loss + weight * d. The backward pass takes the whole's summary.

namespace ksubset {
namespace detail {

inline void check_sparse_targets(const DistillationCall& call) {
  const auto& [index, weights] = call.targets;
  for (Index row = 0; row < index.rows; ++row) {
    for (Index j = 0; j < index.cols; ++j) {
      const double weight = weights.get(row, j);
      if (call.is_valid(index(row, j), weight)) continue;
      if (call.is_valid(index(row, j), 0)) {
        fail(call.function, "a weight of row ", row, " is ", weight,
             ", but weights must be probabilities, from 0 to 1, and not logits");
      }
      fail(call.function, "an index of row ", row, " is ", index(row, j),
           ", but must be from 0 to ", call.options.vocabulary - 1, ", or -1 for padding");
    }
  }
}

template <class Real>
struct DistillationWorker {
  VectorPasses<Real> passes;
  const DistillationCall& call;

  [[nodiscard]] double run(Index begin, Index end) const {
    const FlushDenormals flush;
    for (Index row = begin; row < end; ++row) {
      DistillationRow<Real, SoloTeam, VectorPasses<Real>>({}, passes, call, row).run();
    }
    return 0;
  }
};

template <class Real>
void run_distillation(const DistillationCall& call, const Execution& execution) {
  const DistillationWorker<Real> worker{{resolve_path(call.function, execution.path)}, call};
  check_sparse_targets(call);
  parallel_rows(execution, call.logits.rows, call.logits.cols, [&](Arena&) { return worker; });
}

}  // namespace detail

/// Writes each row's summary, whose first column is its loss.
template <Scalar T>
void distillation_loss(MatrixView<T> logits, const SparseTargets& targets,
                       const DistillationOptions& options, MatrixView<double> summary,
                       const Execution& execution = {}) {
  detail::run_distillation<detail::RealOf<T>>(
      detail::DistillationCall("distillation_loss", logits, targets, options).forward(summary),
      execution);
}

/// The gradient of the sum of upstream * loss, with one `upstream` for each row.
template <Scalar T>
void distillation_loss_backward(MatrixView<T> logits, const SparseTargets& targets,
                                const DistillationOptions& options,
                                MatrixView<const double> summary, const AnyInput& upstream,
                                detail::Output<T> gradient, const Execution& execution = {}) {
  detail::run_distillation<detail::RealOf<T>>(
      detail::DistillationCall("distillation_loss_backward", logits, targets, options)
          .backward(summary, upstream, gradient),
      execution);
}

}  // namespace ksubset
