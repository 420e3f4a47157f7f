#pragma once

#include <span>

#include "io/safetensors.hpp"
#include "model/steps.hpp"

// How fine each tensor's steps are, from the shapes alone: equal tensors come out equal, and no
// weight is read for it. One number, the level, scales all of a model's steps together.
//  - A tensor's step over its spread is the level, times (its size over the typical size)^0.75,
//    within limits. Small tensors cost few bytes, and are the most sensitive.
//  - A long, narrow matrix counts as twice its square: a table of tokens is large but sensitive.
//  - Rounding errors cancel within a kernel (rounding.hpp). From 16 channels on, that allows a step
//    twice as coarse, or sqrt(2) times in one dimension.
namespace ksubset::model {

/// The geometric mean of matrices' steps over their spreads. That takes about 7 bits a weight.
inline constexpr double kDefaultLevel = 0.03;

/// With a kernel if all axes after the second are short, and else with the last axis as columns.
StepGrid grid_of(const io::Tensor& tensor);

class Precision {
 public:
  /// Of all the tensors that are to be quantised, in every file of the model.
  explicit Precision(std::span<const io::Tensor* const> tensors);

  /// A tensor's largest step, over its spread.
  [[nodiscard]] double relative_step(const io::Tensor& tensor, double level) const;

  /// The count of those tensors' weights.
  [[nodiscard]] double weights() const { return weights_; }
  /// The level at which normal weights would take about `bytes`.
  [[nodiscard]] double level_for(double bytes) const;

 private:
  double weights_ = 0;
  /// Means over those weights.
  double typical_log_size_ = 0;
  double mean_log_by_size_ = 0;
  double mean_log_allowance_ = 0;
};

}  // namespace ksubset::model
