#pragma once

#include "ksubset/cuda/execution.hpp"
#include "ksubset/cuda/random.hpp"
#include "ksubset/distillation/detail/call.hpp"

// The functions of <ksubset/distillation/targets.hpp> and loss.hpp, which say what each computes,
// on device memory. Each is one kernel. Values that would throw on the CPU make their rows NaN.

namespace ksubset::gpu {

/// For sample_targets: an eighth of a byte a logit and 8 bytes a drawn token, for at most 2,048
/// rows. The loss needs none.
std::size_t sample_targets_workspace_bytes(Index rows, Index cols, Index k);

void sample_targets(const AnyInput& logits, const TargetOptions& options, const Random& random,
                    MatrixView<Index> index, const AnyOutput& weight, const Execution& execution);

void distillation_loss(const AnyInput& logits, const SparseTargets& targets,
                       const DistillationOptions& options, MatrixView<double> summary,
                       const Execution& execution);

void distillation_loss_backward(const AnyInput& logits, const SparseTargets& targets,
                                const DistillationOptions& options,
                                MatrixView<const double> summary, const AnyInput& upstream,
                                const AnyOutput& gradient, const Execution& execution);

}  // namespace ksubset::gpu
