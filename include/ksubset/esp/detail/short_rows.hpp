#pragma once

#include <new>

#include "ksubset/esp/detail/gradient_writer.hpp"
#include "ksubset/esp/detail/small_chain.hpp"

// Short rows on the CPU. One row alone is a string of steps that each wait for the last, so here a
// group of rows is transposed and each SIMD lane takes one. The time does not depend on the scores.

namespace ksubset::detail {

/// Row by row is faster from about 200 columns on if rows are flat, and from 900 if they are
/// peaked.
inline bool is_short(Index cols, Index k) { return cols <= 384 && k <= kShortTerms; }

inline constexpr int kMostLanes = 16;
inline constexpr int kMostPlaces = 2 * kShortTerms;
inline constexpr Index kChainBytes = 28 << 10;

/// What ShortWorker and the kernels hand each other.
struct ShortGroup {
  Index cols;
  float scale;
  RecordShape shape;
  /// Each lane's row, at least four floats long, and its label or -1.
  const float* rows[kMostLanes];
  Index label[kMostLanes];
  /// The scores by columns; the weights by rows, `stride` apart; a bit for each head item.
  float* tile;
  float* weights;
  Index stride;
  std::uint32_t* head_bits;
  void* chains;

  /// From `solve`. A row is clean without NaN and +inf; `finite` counts the places it fills.
  std::int32_t clean[kMostLanes];
  std::int32_t finite[kMostLanes];
  float shift[kMostLanes];
  float level[kMostLanes][kMostPlaces];
  double ratio[kShortTerms][kMostLanes];

  /// For `differentiate`, which sets the heads' fixes in each record that is not null.
  double upstream[kShortTerms + 1][kMostLanes];
  double* records[kMostLanes];
  double coefficients[kShortTerms][kMostLanes];
  Index heads[kMostLanes];
};

struct ShortKernels {
  Index lanes;
  void (*solve)(ShortGroup&);
  void (*differentiate)(ShortGroup&);
};

}  // namespace ksubset::detail

#define KSUBSET_SIMD_BODY "ksubset/esp/detail/short_kernels.inc"
#include "ksubset/core/simd/for_each_target.inc"

namespace ksubset::detail {

template <class Objective>
class ShortWorker {
 public:
  ShortWorker(Arena& arena, Path path, const RowKernels<float>& row_kernels, const Batch& batch,
              const Objective& objective, const RowFactor& factor)
      : batch_(batch),
        objective_(objective),
        factor_(factor),
        scale_(objective.temperature.scale()),
        kernels_(KSUBSET_FOR_PATH(path, short_kernels(batch.k))),
        buffer_(arena, row_kernels, batch.scores.cols, 1) {
    group_.cols = batch.scores.cols;
    group_.scale = binary_scale<float>(scale_);
    group_.shape = RecordShape::of(group_.cols, batch.k, false);
    group_.stride = round_up(group_.cols, kGroups);
    group_.tile = arena.take<float>(kernels_.lanes * group_.stride);
    group_.weights = arena.take<float>(kernels_.lanes * group_.stride);
    group_.head_bits = arena.take<std::uint32_t>(kernels_.lanes * group_.stride / 32);
    group_.chains = arena.take<std::byte>(kChainBytes);
    own_records_ = arena.take<double>(kernels_.lanes * group_.shape.size());
  }

  double run(Index begin, Index end) {
    [[maybe_unused]] const FlushDenormals flush;
    std::memset(group_.upstream, 0, sizeof group_.upstream);
    double total = 0;
    for (Index first = begin; first < end; first += kernels_.lanes) {
      const Index count = lesser(kernels_.lanes, end - first);
      open(first, count);
      kernels_.solve(group_);
      for (Index lane = 0; lane < count; ++lane) total += evaluate(first + lane, lane);
      if (!batch_.differentiates()) continue;
      kernels_.differentiate(group_);
      for (Index lane = 0; lane < count; ++lane) close(first + lane, lane);
    }
    return total;
  }

 private:
  [[nodiscard]] float* weights(Index lane) const { return group_.weights + lane * group_.stride; }
  [[nodiscard]] Record<double> record_of(Index row, Index lane) const {
    return batch_.records != nullptr ? Record(batch_.records, group_.shape, row)
                                     : Record(own_records_, group_.shape, lane);
  }

  /// Spare lanes repeat the first row.
  void open(Index first, Index count) {
    const AnyInput& scores = batch_.scores;
    const bool in_place =
        scores.type == ScalarType::float32 && scores.col_stride == 1 && scores.cols >= 4;
    for (Index lane = 0; lane < kernels_.lanes; ++lane) {
      group_.records[lane] = nullptr;
      group_.label[lane] = -1;

      if (lane >= count) {
        group_.rows[lane] = group_.rows[0];
        continue;
      }
      starts_[lane] = objective_.start(first + lane);
      if (starts_[lane].read) group_.label[lane] = starts_[lane].label;
      if (!in_place) buffer_.load(scores, first + lane, weights(lane));
      group_.rows[lane] =
          in_place ? scores.as<float>() + scores.row_offset(first + lane) : weights(lane);
    }
  }

  double evaluate(Index row, Index lane) {
    double level[kShortTerms];
    double ratio[kShortTerms];
    double upstream[kShortTerms + 1];
    Ratios<double> ratios{level, ratio, -1};
    if (starts_[lane].read && group_.clean[lane] != 0)
      ratios.degree = lesser<Index>(batch_.k, group_.finite[lane]);
    for (Index j = objective_.first_ratio(); j < batch_.k; ++j) {
      level[j] = group_.level[lane][j];
      ratio[j] = group_.ratio[j][lane];
    }
    ends_[lane] = objective_.finish(SoloTeam(), batch_, row, starts_[lane], ratios, upstream);
    if (ends_[lane].slope == Slope::regular && batch_.differentiates()) {
      for (Index j = objective_.lowest(); j <= batch_.k; ++j)
        group_.upstream[j][lane] = j <= ratios.degree ? upstream[j] : 0;
      group_.records[lane] = record_of(row, lane).data;
    }
    return ends_[lane].value;
  }

  void close(Index row, Index lane) const {
    const Record record = record_of(row, lane);
    if (ends_[lane].slope != Slope::regular) {
      record_constant(SoloTeam(), record, ends_[lane].slope);
      if (batch_.gradient.given()) write_fill(batch_.gradient, row, record.fill());
      return;
    }
    for (Index m = 0; m < batch_.k; ++m) record.coefficients()[m] = group_.coefficients[m][lane];
    seal_record(record, group_.shift[lane], scale_, 1, group_.heads[lane], starts_[lane],
                ends_[lane]);
    if (!batch_.gradient.given()) return;
    const double factor = factor_(row) * record.weight();
    buffer_.emit(short_polynomial<float>(record, factor), weights(lane), nullptr, batch_.gradient,
                 row);
    write_fixes(record, factor, batch_.gradient, row);
  }

  const Batch& batch_;
  const Objective& objective_;
  const RowFactor& factor_;
  double scale_;
  ShortKernels kernels_;
  RowBuffer<float> buffer_;
  ShortGroup group_;
  RowStart starts_[kMostLanes];
  RowEnd<double> ends_[kMostLanes];
  double* own_records_;
};

}  // namespace ksubset::detail
