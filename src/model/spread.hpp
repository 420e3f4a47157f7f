#pragma once

#include "model/steps.hpp"

namespace ksubset::model {

/// Steps for finite, contiguous `weights`, whose largest is `relative_step` times their typical
/// spread.
///
/// A row or column that spreads less than is typical gets a step as much finer: what follows it,
/// such as a batch norm, may well scale it up again. One that spreads more gets no coarser step,
/// since it may matter as much more. Spread is taken about the mean, as a nearly constant column of
/// an output layer is what a huge activation has left. Rows and columns are treated alike, so it
/// does not matter which way round a matrix is stored.
///
/// Where most values spread under an eighth as much as the tensor, their spread counts instead, so
/// that huge entries do not drown them.
Steps choose_steps(const AnyInput& weights, const StepGrid& grid, double relative_step);

}  // namespace ksubset::model
