"""How many items a sample holds, and the chances that items and pairs are in it."""

from torch import Tensor

from ksubset import _checks, _sample_checks
from ksubset._sample_errors import on_rows
from ksubset.torch import _sample_operators as operators
from ksubset.torch._sample_tensors import floats, indices, last_dim_rows, moved_back


def adaptive_count(w: Tensor, share: float, *, min_k: int = 1, dim: int = -1) -> Tensor:
    """For each row, the smallest k >= min_k whose largest weights hold `share` of the total."""
    function = "adaptive_count"
    rows, dim = last_dim_rows(function, "w", w, dim)
    share = _sample_checks.fraction(function, "share", share)
    min_k = _sample_checks.count(function, "min_k", min_k)
    counts: Tensor = on_rows(
        rows.shape, dim, operators.adaptive_count, rows.detach(), share, min_k, False
    )
    return counts


def inclusion_probabilities(w: Tensor, k: int, *, epsilon: float = 0.0, dim: int = -1) -> Tensor:
    """min(1, c * p), with c such that they sum to k along `dim`. Differentiable.

    p is (1 - epsilon) * w / sum(w) + epsilon / n. These are the chances with which the designs
    poisson, systematic, pivotal and conditional_poisson draw each item.
    """
    function = "inclusion_probabilities"
    rows, dim = last_dim_rows(function, "w", w, dim)
    k = _checks.degree(function, k, rows.shape[-1])
    epsilon = _sample_checks.fraction(function, "epsilon", epsilon)
    chances = on_rows(rows.shape, dim, operators.inclusion_probabilities, rows, k, epsilon)
    return moved_back(chances, dim)


def joint_probabilities(
    w: Tensor,
    k: int,
    *,
    design: str = "conditional_poisson",
    epsilon: float = 0.0,
    items: Tensor | None = None,
) -> Tensor:
    """As `ksubset.joint_probabilities`. It is worked out on the CPU, so on CUDA it synchronises."""
    function = "joint_probabilities"
    row = floats(function, "w", w).detach()
    design = _sample_checks.design(function, design)
    k = _sample_checks.draws(function, k, design, _sample_checks.one_row(function, "w", row.shape))
    epsilon = _sample_checks.fraction(function, "epsilon", epsilon)
    if items is not None:
        items = indices(function, "items", items, row)
        _sample_checks.one_row(function, "items", items.shape)
    joint: Tensor = operators.joint_probabilities(row, items, k, design, epsilon)
    return joint
