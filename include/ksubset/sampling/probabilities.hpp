#pragma once

#include "ksubset/sampling/detail/each_row.hpp"
#include "ksubset/sampling/detail/ranking.hpp"
#include "ksubset/sampling/detail/scratch.hpp"
#include "ksubset/sampling/detail/weight_row.hpp"

// What a design promises before anything is drawn. Here and in sample.hpp:
//  - Weights are one row or a batch, of any Scalar, with fewer than 2^31 in a row.
//  - Bad options, mismatched shapes, a negative or non-finite weight, and fewer positive weights
//    than a sample needs throw std::invalid_argument. The outputs then hold anything.
//  - Outputs must not overlap inputs.

namespace ksubset {
namespace detail {

inline void write_probabilities(const WeightRow& row, const Inclusion& pi, const AnyOutput& out,
                                Index number) {
  with_scalar(out.type, [&]<class T>(T) {
    T* const to = out.as<T>() + out.row_offset(number);
    const Index stride = out.col_stride;
    row.chunks.each(row.size(), [&](Index begin, Index count) {
      if constexpr (std::is_same_v<T, double>) {
        if (stride == 1) return row.probabilities(begin, count, pi, to + begin);
      }
      constexpr Index kRun = 256;
      double run[kRun];
      for (const Index end = begin + count; begin < end; begin += kRun) {
        const Index size = lesser(kRun, end - begin);
        row.probabilities(begin, size, pi, run);
        for (Index i = 0; i < size; ++i) to[(begin + i) * stride] = convert<T>(run[i]);
      }
    });
  });
}

/// A thread's memory for reading rows, and for ranking `ranked` of their items.
struct RowReader {
  const AnyInput& weights;
  Path path;
  void* copy;
  SampleScratch scratch;

  RowReader(Arena& arena, const AnyInput& rows, Index ranked, Path on, Executor* executor)
      : weights(rows),
        path(on),
        copy(WeightRow::copy_bytes(rows) > 0 ? arena.take<std::byte>(WeightRow::copy_bytes(rows))
                                             : nullptr),
        scratch(arena, Chunks(arena, rows.cols, executor), ranked, ranked, ranked) {}

  WeightRow operator()(Index row) const { return {weights, row, copy, path, scratch.chunks}; }
};

/// A template, so that only a file that calls it instantiates its kernels.
template <class = void>
void run_probabilities(const char* function, const AnyInput& weights, const SampleOptions& options,
                       const AnyOutput& out, const Execution& execution) {
  check_probabilities(function, weights, options, out);
  const Path path = resolve_path(function, execution.path);
  const Index n = weights.cols;
  const Design design = options.design;
  const auto make = [&](Arena& arena, Executor* executor) {
    const Index ranked = traits(design).ranks || options.lenient ? n : 0;
    return [&,
            read = RowReader(arena, weights, ranked, path, executor)](Index number) -> RowResult {
      WeightRow row;
      WeightStats stats;
      const RowCheck check = RowCheck::of(options, number, n, [&] {
        row = read(number);
        return stats = row.stats();
      });
      const Index k = check.k;
      if (check.proportional(design)) {
        const Index sum = probability_sum(design, k);
        write_probabilities(row, solve_inclusion(row, n, stats, sum, options.epsilon), out, number);
      } else {
        const FlatProbabilities flat(check, design, n);
        for (Index i = 0; i < n; ++i) out.set(number, i, flat(i));
      }
      if (check.lists_largest(design)) {
        if (check.too_few) {
          row.list_positives(k - stats.positives, read.scratch.chosen);
        } else {
          list_largest(row, k, read.scratch);
        }
        for (Index j = 0; j < k; ++j) out.set(number, read.scratch.chosen[j], 1);
      }
      return {k, reported(check.fault, options.lenient)};
    };
  };
  const RowsResult result = each_row(execution, weights.rows, n, make);
  if (result.faulty_row >= 0) report(function, weights, result.faulty_row, result.fault, options);
}

}  // namespace detail

/// out = the probability that a sample gives each item, as SampleOutputs defines it. By default
/// that is pi: proportional to the weights, capped at 1, and summing to k. It has the same bits on
/// every path and device. `successive` and `priority` have no such formula, and are refused. O(n).
inline void inclusion_probabilities(const InputRows& weights, const SampleOptions& options,
                                    const OutputRows& out, const Execution& execution = {}) {
  detail::run_probabilities("inclusion_probabilities", weights, options, out, execution);
}

inline void inclusion_probabilities(const InputRows& weights, Index k, const OutputRows& out,
                                    const Execution& execution = {}) {
  inclusion_probabilities(weights, SampleOptions{.k = k}, out, execution);
}

/// Adaptive k: for each row, the fewest weights that hold `share` of its total, raised to `min_k`
/// and capped at n. Returns the largest count, and writes them all to `counts` if that is given.
/// Those two are the `k` and the `counts` of a SampleOptions. O(n).
inline Index adaptive_count(const InputRows& weights, const AdaptiveOptions& options,
                            VectorView<Index> counts = {}, const Execution& execution = {}) {
  using namespace detail;
  const char* function = "adaptive_count";
  check_adaptive(function, weights, options, counts);
  const Path path = resolve_path(function, execution.path);
  const Index n = weights.cols;
  const auto make = [&](Arena& arena, Executor* executor) {
    return [&, read = RowReader(arena, weights, n, path, executor)](Index number) -> RowResult {
      const WeightRow row = read(number);
      const WeightStats stats = row.stats();
      const Index k = count_holding(row, stats, options, read.scratch);
      if (counts.given()) counts[number] = k;
      return {k,
              stats.faults > 0 && !options.lenient ? SampleFault::bad_weight : SampleFault::none};
    };
  };
  const RowsResult result = each_row(execution, weights.rows, n, make);
  if (result.faulty_row >= 0) report(function, weights, result.faulty_row, result.fault, {});
  return result.most_size;
}

inline Index adaptive_count(const InputRows& weights, double share, Index min_k,
                            VectorView<Index> counts = {}, const Execution& execution = {}) {
  return adaptive_count(weights, AdaptiveOptions{share, min_k}, counts, execution);
}

}  // namespace ksubset
