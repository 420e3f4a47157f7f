"""The top-k losses as functions, with the conventions of torch's `cross_entropy`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ksubset._core import checks
from ksubset.torch._core.internals import uncompiled, wants_gradient
from ksubset.torch._core.tensors import check_floats, is_dtensor, result_dtype
from ksubset.torch._loss.call import (
    LossCall,
    checked_options,
    checked_target,
    class_axis,
    class_indices,
)
from ksubset.torch._loss.operators import topk_loss
from ksubset.torch._loss.targets import mixed_loss

_PLAIN = frozenset({Tensor, type(None)})


def smooth_topk_loss(
    scores: Tensor,
    target: Tensor,
    k: int = 5,
    *,
    tau: float | Tensor = 1.0,
    alpha: float | Tensor = 1.0,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    dim: int | None = None,
) -> Tensor:
    """The smooth top-k loss of Berrada, Zisserman and Kumar (ICLR 2018).

    Args:
        scores: (C,), (N, C) or (N, C, d1, ...). -inf masks a class. A DTensor may be sharded along
            any axis, and gives a DTensor; sharded classes are not gathered.
        target: Class indices, in the shape of `scores` without C. Or probabilities in its whole
            shape, which give the sum over classes of each one's probability times its loss.
        k: From 1 to C. With k=1 and alpha=0, at tau=1, this is cross-entropy.
        tau: The temperature, above 0: a number, or a one-element tensor on the CPU or on the
            device of `scores`, which may require grad.
        alpha: The margin, at least 0; or (C,), of which a row's label picks one.
        weight: (C,). A row's loss is multiplied by its label's weight.
        ignore_index: A row with this label adds nothing, whatever it holds.
        reduction: "none", "sum" or "mean". The mean divides by the counted rows' weights, and is
            0 over no rows. With probabilities it divides by the count of rows.
        label_smoothing: The share of the target that is spread over the unmasked classes.
        dim: The axis of the classes, if it is not as above.

    With probabilities, smoothing, a tensor alpha or a tau that requires grad, k is at most 128, or
    less past 7,000 classes, and there is no second derivative.
    """
    options = weight, None, "smooth", k, tau, alpha, ignore_index, reduction
    return _loss("smooth_topk_loss", scores, target, options, label_smoothing, dim)


def hard_topk_loss(
    scores: Tensor,
    target: Tensor,
    k: int = 5,
    *,
    alpha: float | Tensor = 1.0,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    dim: int | None = None,
) -> Tensor:
    """max(0, alpha + (k-th largest rival - the label's score) / k).

    This is the limit of `smooth_topk_loss` as tau goes to 0, and takes the same arguments.
    """
    options = weight, None, "hard", k, 1.0, alpha, ignore_index, reduction
    return _loss("hard_topk_loss", scores, target, options, label_smoothing, dim)


def topk_cross_entropy(
    scores: Tensor,
    target: Tensor,
    rank_weight: Tensor | Sequence[float],
    *,
    tau: float | Tensor = 1.0,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    dim: int | None = None,
) -> Tensor:
    """-log of the sum over j of rank_weight[j - 1] * marginals(scores / tau, j)[label].

    `rank_weight` holds k numbers, at least 0 and not all 0, which are used as given; [1] gives
    cross-entropy. A sequence is copied to the device at each call, so prefer a tensor on a GPU.
    The other arguments are those of `smooth_topk_loss`.
    """
    check_floats("topk_cross_entropy", "scores", scores)
    ranks = rank_weight_tensor("topk_cross_entropy", rank_weight, scores.device)
    options = weight, ranks, "cross_entropy", ranks.shape[0], tau, 0.0, ignore_index, reduction
    return _loss("topk_cross_entropy", scores, target, options, label_smoothing, dim)


def multilabel_topk_loss(
    scores: Tensor,
    labels: Tensor,
    k: int = 5,
    *,
    tau: float | Tensor = 1.0,
    alpha: float | Tensor = 1.0,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    dim: int | None = None,
) -> Tensor:
    """Each row's mean of `smooth_topk_loss` over its labels, from one solve.

    `labels` holds class indices, padded with `ignore_index`. Its shape is that of `scores` with any
    length in place of C, such as (N, P). A row with no label adds nothing. The mean divides by the
    sum over rows of their labels' mean weight.
    """
    function = "multilabel_topk_loss"
    check_floats(function, "scores", scores)
    labels = class_indices(function, "labels", labels, ("scores", scores))
    axis = checks.axis(
        function, "scores", "dim", class_axis(scores) if dim is None else dim, scores.ndim
    )
    if labels.ndim != scores.ndim or checks.resized(labels.shape, axis) != checks.resized(
        scores.shape, axis
    ):
        rule = f"must have that of scores, {tuple(scores.shape)}, but for the axis of classes"
        raise checks.wrong_shape(function, "labels", labels.shape, rule)
    scores, labels = (x.movedim(axis, class_axis(x)) for x in (scores, labels))
    options = weight, None, "smooth", k, tau, alpha, ignore_index, reduction
    return mixed_loss(function, scores, labels, label_smoothing, result_dtype(scores), options)


def rank_weight_tensor(function: str, value: Any, device: torch.device | None) -> Tensor:
    if isinstance(value, (Sequence, np.ndarray)) and not isinstance(value, (str, bytes)):
        numbers = [checks.real(function, "each rank_weight", item) for item in value]
        return torch.tensor(numbers, dtype=torch.float64, device=device)
    checks.instance(function, "rank_weight", value, Tensor, "a tensor or a sequence of k numbers")
    checks.vector_length(function, "rank_weight", value.shape)
    return value  # type: ignore[no-any-return]


def _loss(
    function: str, scores: Tensor, target: Tensor, options: Any, smoothing: float, dim: int | None
) -> Tensor:
    check_floats(function, "scores", scores)
    given = axis = class_axis(scores)
    if dim is not None:
        given = checks.axis(function, "scores", "dim", dim, scores.ndim) + scores.ndim
    soft = (
        isinstance(target, Tensor) and target.is_floating_point() and target.shape == scores.shape
    )
    if not soft:
        target = checked_target(function, target, "scores", scores, given)
    if given != axis:
        scores, target = (
            scores.movedim(given, axis),
            target.movedim(given, axis) if soft else target,
        )
    tau, alpha = options[4:6]
    learned = type(tau) is not float and isinstance(tau, Tensor) and wants_gradient(tau)
    if (
        soft
        or learned
        or smoothing != 0
        or (type(alpha) is not float and isinstance(alpha, Tensor))
    ):
        target = target if soft else target.unsqueeze(axis)
        return mixed_loss(function, scores, target, smoothing, result_dtype(scores), options)
    call: Any = target, *checked_options(function, ("scores", scores), scores.shape[axis], *options)
    tensors = scores, *call[:4]
    if not _PLAIN.issuperset(map(type, tensors)) and any(map(is_dtensor, tensors)):
        run = uncompiled(_of_dtensors, "a loss of DTensors runs outside the graph")
        return run(function, scores, LossCall(*call))  # type: ignore[no-any-return]
    return topk_loss(scores, *call, result_dtype(scores), wants_gradient(scores))[0]  # type: ignore[no-any-return]


def _of_dtensors(function: str, scores: Tensor, call: LossCall) -> Tensor:
    from ksubset.torch._loss import dtensor

    return dtensor.topk(function, scores, call, result_dtype(scores))
