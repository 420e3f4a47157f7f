#pragma once

#include <cstdint>

#include "ksubset/core/any_view.hpp"

namespace ksubset {

enum class LossKind : std::uint8_t {
  /// tau * softplus(alpha / tau + log(e_k / e_(k-1)) - x_y), at x = s / (k * tau), with the label y
  /// left out of e (Berrada, Zisserman and Kumar, 2018).
  smooth,
  /// max(0, alpha + (k-th largest rival - s_y) / k), the limit of `smooth` as tau goes to 0.
  hard,
  /// -log(sum over j of rank_weight[j - 1] * pi_y^(j)), at x = s / tau.
  cross_entropy,
};

enum class Reduction : std::uint8_t { none, sum, mean };

struct LossOptions {
  LossKind kind = LossKind::smooth;
  /// From 1, which gives the top-1 losses, to the number of classes.
  Index k = 5;
  /// The temperature, above 0. `hard` has no use for it.
  double tau = 1.0;
  /// The margin, at least 0. `cross_entropy` has no use for it.
  double alpha = 1.0;
  /// For `cross_entropy` alone: k weights, at least 0 and not all 0. They are used as given.
  AnyInput rank_weight{};
  /// If given, one weight a class. A row's loss is multiplied by its label's weight.
  AnyInput weight{};
  /// A row with this label adds nothing, whatever it holds.
  Index ignore_index = -100;
  /// `mean` divides the sum by the counted rows' weights, and is 0 if those are.
  Reduction reduction = Reduction::mean;
};

/// What a loss call writes. Work is done only for those that are given.
template <Scalar T>
struct LossOutputs {
  /// Each row's loss, times its label's weight.
  AnyOutput per_row{};
  /// The gradient of the reduced loss; with Reduction::none, of each row's own. It must not
  /// overlap the scores.
  MatrixView<T> gradient{};
  /// What a later backward call needs: `loss_state_size` contiguous doubles.
  VectorView<double> state{};
};

}  // namespace ksubset
