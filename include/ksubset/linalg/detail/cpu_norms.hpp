#pragma once

#include <algorithm>

#include "ksubset/core/arena.hpp"
#include "ksubset/core/parallel_rows.hpp"
#include "ksubset/linalg/detail/slice_kernels.hpp"
#include "ksubset/linalg/detail/squares.hpp"

// The tensor is read once, in the order of its memory. Long runs are summed along their length.
// Short ones (a filter's taps, or the one element that a channel has of an NHWC pixel) are summed
// down the rows, a vector of neighbouring columns at a time, and folded into slices at the end.

namespace ksubset::detail {

class CpuNorms {
 public:
  CpuNorms(const char* function, const Operand& operand, const Execution& execution)
      : slices_(read_slices(operand, true)), execution_(execution) {
    if (slices_.groups_adjoin()) {
      slices_.items.size *= std::exchange(slices_.groups.size, 1);
    }
    const Path path = resolve_path(function, execution.path);
    const Loop& run = slices_.run;
    gapless_ = slices_.gapless(&Loop::from);
    if (path != Path::general && run.from == 1 && (gapless_ || run.size > 1)) {
      kernels_ = &slice_kernels(slices_.type, path);
    }
    by_columns_ = kernels_ != nullptr && (run.size < kLongRun || !run.reads.all());
    pitch_ = gapless_ ? run.size : round_up(run.size, kWidestVector);
    tile_items_ = greater<Index>(kTileColumns / greater<Index>(pitch_, 1), 1);
    const Index line = greater<Index>(lesser(tile_items_, slices_.items.size) * run.size, 1);
    const Index rows = greater(kTaskElements / line, ceil_div(slices_.row_count(), kMostChunks));
    chunk_rows_ = round_up(greater(rows, kLeastRows), 4);
  }

  /// Calls `use(slice, norm)` for each slice, those of the first group first.
  template <class Use>
  void run(Use use) {
    const Index count = slices_.count();
    Workspace own;
    make_in(execution_.workspace != nullptr ? *execution_.workspace : own,
            [this](Arena& arena) { lay_out(arena); });

    using Sums = Squares<double>;
    std::uninitialized_fill_n(squares_, count, Sums{});
    add_up(1, &Sums::plain);
    // Only doubles can leave a double's range. Those slices are read again, at another scale.
    if (slices_.type == ScalarType::float64) {
      const auto any_needs = [&](double factor) {
        return std::any_of(squares_, squares_ + count,
                           [factor](const Sums& sums) { return sums.factor() == factor; });
      };
      if (any_needs(Sums::kUp)) add_up(Sums::kUp, &Sums::raised);
      if (any_needs(Sums::kDown)) add_up(Sums::kDown, &Sums::lowered);
    }
    for (Index slice = 0; slice < count; ++slice) {
      const bool overflowed = slices_.type != ScalarType::float64 && squares_[slice].plain == kInf;
      use(slice, overflowed ? kNaN : squares_[slice].norm());
    }
  }

 private:
  static constexpr Index kLongRun = 64;
  static constexpr Index kWidestVector = 16;
  /// Whole rows make the longest streams, which is worth sums that spill to the second-level cache.
  static constexpr Index kTileColumns = 8192;
  static constexpr Index kTaskElements = 1 << 17;
  /// Folding a tile's columns costs about as much as eight rows do.
  static constexpr Index kLeastRows = 64;
  static constexpr Index kMostChunks = 64;

  [[nodiscard]] Index chunks() const {
    return slices_.elements() == 0 ? 0 : ceil_div(slices_.row_count(), chunk_rows_);
  }
  [[nodiscard]] Index worker_columns() const {
    return by_columns_ ? round_up(lesser(tile_items_, slices_.items.size) * pitch_, kWidestVector)
                       : 0;
  }

  void lay_out(Arena& arena) {
    const int threads = execution_.executor != nullptr ? execution_.executor->threads() : 1;
    squares_ = arena.take<Squares<double>>(slices_.count());
    partials_ = arena.take<double>(chunks() * slices_.count());
    columns_ = arena.take<double>(greater(threads, 1) * worker_columns());
  }

  /// The tasks depend on the shape alone and are added in order, so threads do not change the bits.
  void add_up(double factor, double Squares<double>::* field) {
    const Index count = slices_.count();
    const Index tiles = ceil_div(slices_.items.size, tile_items_);
    const Index chunk_tasks = slices_.groups.size * tiles;
    const Index chunk_count = chunks();
    for_slice_tasks(
        execution_, chunk_count * chunk_tasks, slices_.elements(), [&](Index task, int worker) {
          sum_tile(task / chunk_tasks, task % chunk_tasks / tiles, task % tiles * tile_items_,
                   factor, columns_ + worker * worker_columns());
        });
    for (Index chunk = 0; chunk < chunk_count; ++chunk) {
      for (Index i = 0; i < count; ++i) squares_[i].*field += partials_[chunk * count + i];
    }
  }

  void sum_tile(Index chunk, Index group, Index first, double factor, double* columns) const {
    const Loop& run = slices_.run;
    const Index items = lesser(tile_items_, slices_.items.size - first);
    double* sums = partials_ + chunk * slices_.count() + group * slices_.items.size + first;
    const InputTensor memory(slices_.from, slices_.type, {}, {});
    const Index start = group * slices_.groups.from + first * slices_.items.from;
    std::fill_n(sums, items, 0.0);
    if (by_columns_) std::fill_n(columns, round_up(items * pitch_, kWidestVector), 0.0);

    const Index end = lesser((chunk + 1) * chunk_rows_, slices_.row_count());
    for_row_batches(slices_, chunk * chunk_rows_, end, [&](const RowBatch& rows) {
      if (by_columns_ && gapless_) {
        return kernels_->add_squares(memory.address(start), items * run.size, rows, factor,
                                     columns);
      }
      for (Index item = 0; item < items; ++item) {
        const Index at = start + item * slices_.items.from;
        if (by_columns_) {
          kernels_->add_squares(memory.address(at), run.size, rows, factor,
                                columns + item * pitch_);
        } else if (kernels_ != nullptr) {
          sums[item] += kernels_->sum_squares(memory.address(at), run.size, rows, factor);
        } else {
          sums[item] += sum_plainly(memory.elements(), at, rows, factor);
        }
      }
    });
    for (Index col = 0; by_columns_ && col < run.size; ++col) {
      if (!run.reads.has(col)) continue;
      for (Index item = 0; item < items; ++item) sums[item] += columns[item * pitch_ + col];
    }
  }

  [[nodiscard]] double sum_plainly(const AnyInput& memory, Index start, const RowBatch& rows,
                                   double factor) const {
    double sum = 0;
    for (Index row = 0; row < rows.count; ++row) {
      for (Index col = 0; col < slices_.run.size; ++col) {
        if (!slices_.run.reads.has(col)) continue;
        const double x = memory.load(start + rows.from[row] + col * slices_.run.from) * factor;
        sum += x * x;
      }
    }
    return sum;
  }

  Slices slices_;
  const Execution& execution_;
  /// Null if the plain loop does the work.
  const SliceKernels* kernels_ = nullptr;
  bool gapless_;
  bool by_columns_;
  /// The column sums that each item has.
  Index pitch_;
  Index tile_items_;
  Index chunk_rows_;
  Squares<double>* squares_ = nullptr;
  double* partials_ = nullptr;
  double* columns_ = nullptr;
};

}  // namespace ksubset::detail
