#pragma once

#include "ksubset/esp/detail/gradient_writer.hpp"
#include "ksubset/esp/detail/lane_solver.hpp"

// The two ways in which rows reach lane_solver.hpp, for k up to kShortTerms in float: whole, or
// condensed to their few largest items. Each limit is about where the next way becomes as fast.

namespace ksubset::detail {

inline constexpr Index kMostShortCols = 256;
inline constexpr Index kMostCondensedCols = 3072;

template <class Objective>
class ShortWorker {
 public:
  ShortWorker(Arena& arena, Path path, const RowKernels<float>& kernels, const Batch& batch,
              const Objective& objective, const RowFactor& factor)
      : batch_(batch),
        objective_(objective),
        factor_(factor),
        buffer_(arena, kernels, batch.scores.cols, 1),
        solver_(arena, path, batch.scores.cols, batch, objective) {}

  double run(Index begin, Index end) {
    [[maybe_unused]] const FlushDenormals flush;
    double total = 0;
    for (Index first = begin; first < end; first += solver_.lanes()) {
      const Index count = lesser(solver_.lanes(), end - first);
      for (Index lane = 0; lane < count; ++lane) open(first + lane, lane);
      solver_.group.input = buffer_.lookahead(batch_.scores, first + count);
      solver_.group.output = buffer_.lookahead(batch_.gradient, first);
      total += solver_.solve(first, count, starts_);
      for (Index lane = 0; lane < count && batch_.differentiates(); ++lane)
        close(first + lane, lane);
    }
    return total;
  }

 private:
  void open(Index row, Index lane) {
    const AnyInput& scores = batch_.scores;
    starts_[lane] = objective_.start(row);
    solver_.group.label[lane] = starts_[lane].read ? starts_[lane].label : -1;
    if (scores.type == ScalarType::float32 && scores.col_stride == 1 && scores.cols >= 4) {
      solver_.group.rows[lane] = scores.as<float>() + scores.row_offset(row);
    } else {
      buffer_.load(scores, row, solver_.weights(lane));
      solver_.group.rows[lane] = solver_.weights(lane);
    }
  }

  void close(Index row, Index lane) const {
    const Record record = solver_.seal(row, lane, starts_[lane]);
    if (!batch_.gradient.given()) return;
    if (!record.has_polynomial()) return write_fill(batch_.gradient, row, record.fill());
    const double factor = factor_(row) * record.weight();
    buffer_.emit(short_polynomial<float>(record, factor), solver_.weights(lane), nullptr,
                 batch_.gradient, row);
    write_fixes(record, factor, batch_.gradient, row);
  }

  const Batch& batch_;
  const Objective& objective_;
  const RowFactor& factor_;
  RowBuffer<float> buffer_;
  LaneSolver<Objective> solver_;
  RowStart starts_[kMostLanes];
};

/// Makes the passes of cpu_rows.hpp over each row, and hands the solver the items above the
/// threshold as a short row, with the power sums of the rest.
template <class Objective>
class CondensingWorker {
 public:
  CondensingWorker(Arena& arena, Path path, const RowKernels<float>& kernels, const Batch& batch,
                   const Objective& objective, const RowFactor& factor)
      : batch_(batch),
        objective_(objective),
        factor_(factor),
        buffer_(arena, kernels, batch.scores.cols, 2 * batch.k),
        solver_(arena, path, kMostKept, batch, objective),
        stride_(round_up(batch.scores.cols, kGroups)),
        weights_(arena.take<float>(solver_.lanes() * stride_)) {}

  double run(Index begin, Index end) {
    [[maybe_unused]] const FlushDenormals flush;
    double total = 0;
    for (Index first = begin; first < end; first += solver_.lanes()) {
      const Index count = lesser(solver_.lanes(), end - first);
      solver_.group.cols = 4;
      for (Index lane = 0; lane < count; ++lane) open(first + lane, lane);
      total += solver_.solve(first, count, starts_);
      // Last rows first, while their weights are still in the nearest cache.
      for (Index lane = count; lane-- > 0 && batch_.differentiates();) close(first + lane, lane);
    }
    return total;
  }

 private:
  static constexpr Index kMostKept = kGroups;

  void open(Index row, Index lane) {
    const AnyInput& scores = batch_.scores;
    ShortGroup& group = solver_.group;
    float* const kept = solver_.weights(lane);
    float* const weights = weights_ + lane * stride_;
    std::fill_n(kept, kMostKept, static_cast<float>(-kInf));
    group.rows[lane] = kept;
    starts_[lane] = objective_.start(row);
    if (!starts_[lane].read) return;
    if (!buffer_.load(scores, row, weights)) {
      kept[0] = static_cast<float>(kNaN);
      return;
    }
    Index count = split_at(buffer_.threshold(weights), row, lane);
    if (count > kMostKept)
      count = split_at(buffer_.exact_threshold(scores, row, weights), row, lane);
    with_data<float>(scores, scores.row_offset(row), [&](auto* items) {
      for (Index i = 0; i < count; ++i) {
        columns_[lane][i] = buffer_.listed[i];
        kept[i] = convert<float>(items[buffer_.listed[i] * scores.col_stride]);
      }
    });
    counts_[lane] = count;
    group.cols = greater(group.cols, round_up(count, 4));
  }

  /// Returns how many items lie above the floor.
  Index split_at(float floor, Index row, Index lane) {
    float* const weights = weights_ + lane * stride_;
    if (starts_[lane].label >= 0) weights[starts_[lane].label] = static_cast<float>(-kInf);
    return solver_.condense(lane, weights, floor, buffer_,
                            buffer_.lookahead(batch_.scores, row + 1),
                            buffer_.lookahead(batch_.gradient, row));
  }

  void close(Index row, Index lane) const {
    const Record record = solver_.seal(row, lane, starts_[lane]);
    const AnyOutput& gradient = batch_.gradient;
    const Index* const columns = columns_[lane];
    for (Index i = 0; record.has_polynomial() && i < solver_.group.heads[lane]; ++i) {
      record.set_fix(i, columns[record.fix_column(i)], record.fix(i)[1]);
    }
    if (!gradient.given()) return;
    if (!record.has_polynomial()) return write_fill(gradient, row, record.fill());

    // The kept items' weights are counted from the record's shift, and the others' from the floor.
    const double factor = factor_(row) * record.weight();
    ShortPolynomial<float> polynomial = short_polynomial<float>(record, factor);
    float* const kept = solver_.weights(lane);
    buffer_.kernels.emit_real(kept, nullptr, kMostKept, polynomial, kept);
    float power = 1;
    for (float& coefficient : polynomial.plain)
      coefficient *= power *= solver_.group.floor_weight[lane];
    buffer_.emit(polynomial, weights_ + lane * stride_, nullptr, gradient, row);
    with_data<float>(gradient, gradient.row_offset(row), [&]<class T>(T* items) {
      for (Index i = 0; i < counts_[lane]; ++i)
        items[columns[i] * gradient.col_stride] = convert<T>(kept[i]);
    });
    write_fixes(record, factor, gradient, row);
  }

  const Batch& batch_;
  const Objective& objective_;
  const RowFactor& factor_;
  RowBuffer<float> buffer_;
  LaneSolver<Objective> solver_;
  Index stride_;
  float* weights_;
  RowStart starts_[kMostLanes];
  Index counts_[kMostLanes];
  Index columns_[kMostLanes][kMostKept];
};

}  // namespace ksubset::detail
