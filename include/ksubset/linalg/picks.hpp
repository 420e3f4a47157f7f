#pragma once

#include "ksubset/core/view.hpp"
#include "ksubset/core/workspace.hpp"

namespace ksubset {
namespace detail {
class SampledPass;
}  // namespace detail

/// What a sampled product on the CPU picked, until it is given to another call. It also keeps the
/// memory for choosing, so calls that reuse one of these and a Workspace allocate nothing.
class Picks {
 public:
  /// A row for each group, or one for a batch or a matrix product. Indices count from the start of
  /// the group and ascend without repeats. A row that is shorter than the longest ends in -1.
  [[nodiscard]] MatrixView<const Index> index() const { return index_; }
  /// What each was multiplied by: added up if it was drawn again, and 0 beside -1.
  [[nodiscard]] MatrixView<const double> scale() const { return scale_; }

 private:
  friend class detail::SampledPass;

  MatrixView<const Index> index_;
  MatrixView<const double> scale_;
  Workspace choice_;
  Workspace scratch_;
};

}  // namespace ksubset
