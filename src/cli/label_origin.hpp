#pragma once

#include <algorithm>
#include <span>

#include "io/limits.hpp"
#include "ksubset/core/view.hpp"

namespace ksubset::cli {

/// Labels that count from 1, as in R, MATLAB and Julia, stay in range if the last class has no row.
/// The sign is that none is 0, and that most of the first rows score highest one class earlier.
class LabelOrigin {
 public:
  explicit LabelOrigin(Index ignore_index) : ignore_index_(ignore_index) {}

  template <class T>
  void add(MatrixView<const T> scores, std::span<const Index> labels) {
    for (Index row = 0; row < scores.rows && lowest_ > 0; ++row) {
      if (labels[row] == ignore_index_) continue;
      lowest_ = std::min(lowest_, labels[row]);
      highest_ = std::max(highest_, labels[row]);
      if (rows_ == io::kSampleRecords) continue;
      ++rows_;
      const T* first = &scores(row, 0);
      const Index best = std::max_element(first, first + scores.cols) - first;
      right_ += best == labels[row] ? 1 : 0;
      one_before_ += best + 1 == labels[row] ? 1 : 0;
    }
  }

  /// A few rows, or rows of one class, are wrong in this way by chance.
  [[nodiscard]] bool may_be_one() const {
    return lowest_ > 0 && highest_ > lowest_ && one_before_ >= 4 && 2 * one_before_ > rows_ &&
           one_before_ > 2 * right_;
  }

 private:
  Index ignore_index_;
  Index lowest_ = INT64_MAX;
  Index highest_ = 0;
  Index rows_ = 0;
  Index right_ = 0;
  Index one_before_ = 0;
};

}  // namespace ksubset::cli
