#pragma once

#include "ksubset/core/parallel_rows.hpp"
#include "ksubset/esp/detail/chain.hpp"
#include "ksubset/esp/detail/gradient_writer.hpp"
#include "ksubset/esp/detail/tree.hpp"

// What needs every degree up to k takes four SIMD passes over a row on the CPU, of which only the
// first and last leave the cache:
//  1. read it, keeping lane maxima. Those give a score that 2k - 1 items reach: the shift.
//  2. one exp an item. The capped sum of the weights bounds r = e_k / e_(k-1) from below.
//  3. power sums of the items below that bound, at most eight whatever k is; list the others.
//  4. after chain.hpp has solved what is now a problem of O(k) items: one short polynomial an item.
// On dual numbers, the same code is the double backward. The hard loss needs only the shift, and
// picks the k-th largest among the few items that reach it.
//
// On a GPU the smooth loss at k <= 8 on 8,192 classes or more uses this method too, since it needs
// no search. It reads the scores twice and writes the gradient once: 1.5 times a copy's traffic.

namespace ksubset::detail {

template <class Real, class N, class Objective>
class ChainWorker {
 public:
  ChainWorker(Arena& arena, const RowKernels<Real>& kernels, const Batch& batch,
              const Objective& objective, const RowFactor& factor)
      : batch_(batch),
        objective_(objective),
        factor_(factor),
        shape_(RecordShape::of(batch.scores.cols, batch.k, kIsDual<N>)),
        // One more than 2k - 1, since the label may be among them.
        buffer_(arena, kernels, batch.scores.cols, 2 * batch.k),
        chain_(arena, batch.scores.cols, batch.k),
        weights_(arena.take<Real>(round_up(batch.scores.cols, kGroups))),
        tangent_(kIsDual<N> ? arena.take<Real>(round_up(batch.scores.cols, kGroups)) : nullptr),
        own_record_(arena.take<double>(shape_.size())) {}

  double run(Index begin, Index end) {
    const FlushDenormals flush;
    double total = 0;
    for (Index row = begin; row < end; ++row) {
      const RowStart start = objective_.start(row);
      Split split;
      const Index heads = start.read ? summarise(row, start.label, split) : -1;
      const Record record = batch_.records != nullptr ? Record(batch_.records, shape_, row)
                                                      : Record(own_record_, shape_);
      total += chain_.solve(SoloTeam(), batch_, objective_, row, start, split, heads, record).value;
      if (!batch_.gradient.given()) continue;
      if (record.has_polynomial()) {
        const double factor = factor_(row) * record.weight();
        buffer_.map_weights(TailMap<Real>::of(record, factor), weights_, tangent_, batch_.gradient,
                            row);
        write_near<Real>(record, factor, std::span(buffer_.listed, near_), weights_, tangent_,
                         batch_.gradient, row);
        write_fixes(record, factor, batch_.gradient, row);
      } else {
        write_fill(batch_.gradient, row, record.fill());
      }
    }
    return total;
  }

 private:
  /// Fills in the chain's head and power sums, and leaves the items near r listed. Returns the
  /// head's size, or -1 for NaN or +inf.
  Index summarise(Index row, Index label, Split& split) {
    if constexpr (kIsDual<N>) buffer_.load(batch_.tangent, row, tangent_);
    if (!buffer_.load(batch_.scores, row, weights_)) return -1;
    const Index k = batch_.k;
    const Index capacity = head_capacity(buffer_.cols, k);
    const auto u_of = [&](Index col) { return weights_[col] * static_cast<Real>(split.unit); };
    double sums[2 * kShortTerms] = {};
    Index heads = 0;
    buffer_.split(batch_, row, label, objective_.temperature.scale().template binary<Real>(),
                  weights_, tangent_, k > kShortTerms ? kShortLimit<Real> : 1, sums, split,
                  [&](Index listed) {
                    heads = near_ = 0;
                    for (const Index col : std::span(buffer_.listed, listed)) {
                      if (u_of(col) <= 1) {
                        buffer_.listed[near_++] = col;
                      } else if (heads++ < capacity) {
                        chain_.head[heads - 1] = {batch_.scores.get(row, col), col};
                      }
                    }
                    return heads <= capacity;
                  });
    for (Index m = 0; m < k; ++m) {
      chain_.power_sums[m] =
          m < kShortTerms ? number<N>(sums[m], static_cast<double>(m + 1) * sums[kShortTerms + m])
                          : 0;
    }
    for (const Index col : std::span(buffer_.listed, near_)) {
      const N u = N(u_of(col)) * along_tangent<N>(1, batch_, row, col);
      N power = 1;
      for (Index m = 0; m < k && value_of(power) > 1e-17; ++m)
        chain_.power_sums[m] += power = power * u;
    }
    return heads;
  }

  const Batch& batch_;
  const Objective& objective_;
  const RowFactor& factor_;
  RecordShape shape_;
  RowBuffer<Real> buffer_;
  Chain<N> chain_;
  Real* weights_;
  Real* tangent_;
  double* own_record_;
  Index near_ = 0;
};

template <class N, class Objective>
struct TreeWorker {
  const Batch& batch;
  const Objective& objective;
  const RowFactor& factor;
  Tree<N> tree;

  double run(Index begin, Index end) {
    const RecordShape shape = RecordShape::of(batch.scores.cols, batch.k, kIsDual<N>);
    double total = 0;
    for (Index row = begin; row < end; ++row) {
      const RowEnd<N> result = tree.solve(SoloTeam(), batch, objective, row);
      total += result.value;
      if (batch.gradient.given()) tree.write_gradient(batch, row, result, factor(row));
      if (batch.records == nullptr) continue;
      tree.write_record(SoloTeam(), Record(batch.records, shape, row), result, objective.lowest());
    }
    return total;
  }
};

template <class N, class Objective>
double run_tree(const Batch& batch, const Objective& objective, const RowFactor& factor,
                const Execution& execution) {
  return parallel_rows(execution, batch.scores.rows, batch.scores.cols, [&](Arena& arena) {
    return TreeWorker<N, Objective>{batch, objective, factor, {arena, batch.scores.cols, batch.k}};
  });
}

/// Works through a batch stored as T, and returns the sum of the rows' values. N is Dual if the
/// batch has a tangent.
template <Scalar T, class N, class Objective>
double run_chain(const char* function, const Batch& batch, const Objective& objective,
                 const RowFactor& factor, const Execution& execution) {
  const Path path = resolve_path(function, execution.path);
  const Index cols = batch.scores.cols;
  if (path == Path::general || batch.k < 1 || batch.k > cols ||
      !objective.temperature.scale().template fits<RealOf<T>>()) {
    return run_tree<N>(batch, objective, factor, execution);
  }
  return parallel_rows(execution, batch.scores.rows, cols, [&](Arena& arena) {
    return ChainWorker<RealOf<T>, N, Objective>(arena, row_kernels<T>(path), batch, objective,
                                                factor);
  });
}

}  // namespace ksubset::detail
