"""The top-k losses as functions, with the conventions of torch's `cross_entropy`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ksubset import _checks
from ksubset.torch._loss_eager import quick_loss
from ksubset.torch._loss_operators import check_constant, topk_loss, wants_gradient
from ksubset.torch._tensors import check_dense, check_floats, check_same_device, result_dtype

_NARROW_LABELS = (torch.int32, torch.int16, torch.int8, torch.uint8)


def smooth_topk_loss(
    scores: Tensor,
    target: Tensor,
    k: int = 5,
    *,
    tau: float | Tensor = 1.0,
    alpha: float = 1.0,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """The smooth top-k loss of Berrada, Zisserman and Kumar (ICLR 2018).

    Args:
        scores: (C,), (N, C) or (N, C, d1, ...). -inf masks a class.
        target: Class indices, in the shape of `scores` without C.
        k: From 1 to C. With k=1 and alpha=0, at tau=1, this is cross-entropy.
        tau: The temperature, above 0: a number, or a one-element tensor on the CPU or on the
            device of `scores`.
        alpha: The margin, at least 0.
        weight: (C,). A row's loss is multiplied by its label's weight.
        ignore_index: A row with this label adds nothing, whatever it holds.
        reduction: "none", "sum" or "mean". The mean divides by the counted rows' weights, and is
            0 over no rows.
    """
    return _loss(
        "smooth_topk_loss",
        "smooth",
        scores,
        target,
        k,
        None,
        tau,
        alpha,
        weight,
        ignore_index,
        reduction,
    )


def hard_topk_loss(
    scores: Tensor,
    target: Tensor,
    k: int = 5,
    *,
    alpha: float = 1.0,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """max(0, alpha + (k-th largest rival - the label's score) / k).

    This is the limit of `smooth_topk_loss` as tau goes to 0, and takes the same arguments.
    """
    return _loss(
        "hard_topk_loss",
        "hard",
        scores,
        target,
        k,
        None,
        1.0,
        alpha,
        weight,
        ignore_index,
        reduction,
    )


def topk_cross_entropy(
    scores: Tensor,
    target: Tensor,
    rank_weight: Tensor | Sequence[float],
    *,
    tau: float | Tensor = 1.0,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """-log of the sum over j of rank_weight[j - 1] * marginals(scores / tau, j)[label].

    `rank_weight` holds k numbers, at least 0 and not all 0, which are used as given; [1] gives
    cross-entropy. A sequence is copied to the device at each call, so prefer a tensor on a GPU.
    The other arguments are those of `smooth_topk_loss`.
    """
    function = "topk_cross_entropy"
    check_floats(function, "scores", scores)
    ranks = rank_weight_tensor(function, rank_weight, scores.device)
    return _loss(
        function,
        "cross_entropy",
        scores,
        target,
        ranks.shape[0],
        ranks,
        tau,
        0.0,
        weight,
        ignore_index,
        reduction,
    )


def rank_weight_tensor(function: str, value: Any, device: torch.device | None) -> Tensor:
    if isinstance(value, (Sequence, np.ndarray)) and not isinstance(value, (str, bytes)):
        numbers = [_checks.real(function, "each rank_weight", item) for item in value]
        return torch.tensor(numbers, dtype=torch.float64, device=device)
    if not isinstance(value, Tensor):
        raise TypeError(
            f"{function}: rank_weight must be a tensor or a sequence of k numbers, not "
            f"{type(value).__name__}"
        )
    if value.ndim != 1:
        raise ValueError(f"{function}: rank_weight has {value.ndim} axes, but must have one")
    return value


def _loss(
    function: str,
    kind: str,
    scores: Tensor,
    target: Tensor,
    k: int,
    rank_weight: Tensor | None,
    tau: float | Tensor,
    alpha: float,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
) -> Tensor:
    """Checks all that takes no look at a tensor's values, which may be on a GPU."""
    if weight is None and rank_weight is None:
        loss = quick_loss(scores, target, kind, k, tau, alpha, ignore_index, reduction)
        if loss is not None:
            return loss

    check_floats(function, "scores", scores)
    classes, target = _classes_and_labels(function, scores, target)

    k = _checks.integer(function, "k", k)
    if k < 1 or k > classes:
        name = "k" if rank_weight is None else "the length of rank_weight"
        raise ValueError(
            f"{function}: {name} is {k}, but must be from 1 to the class count, {classes}"
        )
    if rank_weight is not None:
        check_constant(function, "rank_weight", rank_weight)
        check_same_device(function, "rank_weight", rank_weight, "scores", scores)
    if weight is not None:
        check_constant(function, "weight", weight)
        check_same_device(function, "weight", weight, "scores", scores)
        if weight.shape != (classes,):
            raise ValueError(
                f"{function}: weight has shape {tuple(weight.shape)}, but must have ({classes},)"
            )

    tau_tensor, tau = _temperature(function, tau, scores)
    alpha = _checks.real(function, "alpha", alpha)
    if not 0 <= alpha < math.inf:
        raise ValueError(f"{function}: alpha is {alpha}, but must be finite and at least 0")
    ignore_index = _checks.integer(function, "ignore_index", ignore_index)
    if not -(2**63) <= ignore_index < 2**63:
        raise ValueError(f"{function}: ignore_index is {ignore_index}, but must fit in int64")
    if not isinstance(reduction, str) or reduction not in ("mean", "sum", "none"):
        raise ValueError(
            f"{function}: reduction is {reduction!r}, but must be 'none', 'sum' or 'mean'"
        )

    tensors = scores, target, weight, rank_weight, tau_tensor
    options = kind, k, tau, alpha, ignore_index, reduction
    outputs: tuple[Tensor, Tensor] = topk_loss(
        *tensors, *options, result_dtype(scores), wants_gradient(scores)
    )
    return outputs[0]


def _classes_and_labels(function: str, scores: Tensor, target: Tensor) -> tuple[int, Tensor]:
    check_dense(function, "target", target)
    check_same_device(function, "target", target, "scores", scores)
    if target.dtype is not torch.int64:
        if target.dtype not in _NARROW_LABELS:
            raise TypeError(
                f"{function}: target has dtype {target.dtype}, but must hold class indices, in "
                "int64 or a narrower integer type"
            )
        target = target.long()
    shape = list(scores.shape)
    if not shape:
        raise ValueError(f"{function}: scores is a scalar, but must have an axis of classes")
    classes = shape.pop(1 if len(shape) > 1 else 0)
    if not shape and target.shape == (1,):
        target = target[0]  # as cross_entropy allows
    if list(target.shape) != shape:
        raise ValueError(
            f"{function}: target has shape {tuple(target.shape)}, but must have {tuple(shape)}, "
            f"that of scores, {tuple(scores.shape)}, without its axis of {classes} classes"
        )
    return classes, target


def _temperature(function: str, tau: float | Tensor, scores: Tensor) -> tuple[Tensor | None, float]:
    """tau as the operator takes it: a tensor that overrides a number, or the number alone."""
    if isinstance(tau, Tensor):
        check_constant(function, "tau", tau)
        if not tau.is_cpu:
            check_same_device(function, "tau", tau, "scores", scores)
        if tau.numel() != 1:
            raise ValueError(f"{function}: tau has {tau.numel()} elements, but must have one")
        return tau, 1.0
    tau = _checks.real(function, "tau", tau)
    if not 0 < tau < math.inf:
        raise ValueError(f"{function}: tau is {tau}, but must be finite and above 0")
    if torch.compiler.is_dynamo_compiling() and _varies(tau):
        # An operator's float argument would have the graph compiled again for each value.
        return scores.new_ones((), dtype=torch.float64) * tau, 1.0
    return None, tau


def _varies(number: float) -> bool:
    # Imported late, since it brings in sympy.
    from torch.fx.experimental.symbolic_shapes import has_static_value

    return not has_static_value(number)
