"""The smooth loss and top-k cross-entropy for classes that are split among ranks."""

from typing import Any

import torch.distributed as dist
from torch import Tensor

from ksubset._core import checks
from ksubset.torch._core.collectives import Group, carries
from ksubset.torch._core.internals import uncompiled, wants_gradient
from ksubset.torch._core.tensors import check_floats, empty_rows_like, is_dtensor, result_dtype
from ksubset.torch._loss.call import LossCall, checked_options, checked_target
from ksubset.torch._loss.interface import Call, Parts
from ksubset.torch._loss.parts import Collective, TopkParts
from ksubset.torch._loss.shards import agree, exchange

_FUNCTION = "sharded_smooth_topk_loss"


def sharded_smooth_topk_loss(
    local_scores: Tensor,
    target: Tensor,
    k: int = 5,
    *,
    classes: int | None = None,
    tau: float | Tensor = 1.0,
    alpha: float = 1.0,
    group: Group = None,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """`smooth_topk_loss` of all ranks' scores side by side, with the same bits on every rank.

    Every rank of the group must call this, with the same rows, labels and options. Each sends
    2k + 3 doubles a row. The backward pass sends nothing, and gives each rank the gradient of that
    one loss in its own scores.

    Args:
        local_scores: (C_rank,), (N, C_rank) or (N, C_rank, d1, ...): this rank's classes, which
            follow those of the rank before it. C_rank may differ between ranks, and may be 0.
        target: Class indices, counted over all ranks' classes.
        classes: The count of all ranks' classes. If their widths add up to another, all raise.
        group: The process group; left out, the default one.
        weight: (C,), for all ranks' classes.
        k, tau, alpha, ignore_index, reduction: As for `smooth_topk_loss`.
    """
    run = uncompiled(_sharded, "the ranks compare their arguments on the host")
    options = weight, None, "smooth", k, tau, alpha, ignore_index, reduction
    return run(local_scores, target, classes, group, *options)  # type: ignore[no-any-return]


def _sharded(scores: Tensor, target: Tensor, classes: Any, group: Group, *options: Any) -> Tensor:
    if not (dist.is_available() and dist.is_initialized()):
        remedy = "call torch.distributed.init_process_group"
        raise RuntimeError(f"{_FUNCTION}: there is no process group; {remedy}")
    if dist.get_rank(group) < 0:
        raise ValueError(f"{_FUNCTION}: this process is not in the group")
    try:
        if classes is not None:
            classes = checks.between(_FUNCTION, "classes", classes, 1, 2**63 - 1, "2**63 - 1")
        call = _checked(scores, target, group, *options)
    except (TypeError, ValueError):
        exchange([group], [None], scores, target, *options)
        raise
    shards = agree(_FUNCTION, [group], call, scores.shape[min(1, scores.ndim - 1)], classes)
    checked_options(_FUNCTION, None, shards.classes, *options)  # Now all ranks fail, or none.
    call = shards.compared(_FUNCTION, call)
    return loss_of_shards(scores, call, TopkParts(call, shards, 1), result_dtype(scores))


def _checked(scores: Tensor, target: Tensor, group: Group, *options: Any) -> LossCall:
    """What a rank can check by itself."""
    name = "local_scores"
    check_floats(_FUNCTION, name, scores)
    given = {name: scores, "target": target, "weight": options[0], "tau": options[4]}
    for what in (what for what, x in given.items() if is_dtensor(x)):
        raise TypeError(f"{_FUNCTION}: {what} is a DTensor; call smooth_topk_loss, which takes it")
    target = checked_target(_FUNCTION, target, name, scores, min(1, scores.ndim - 1))
    if scores.is_meta or not carries(group, scores.device.type):
        backends = f"the group's backends are {dist.get_backend_config(group)}"
        raise ValueError(f"{_FUNCTION}: {name} is on {scores.device}, but {backends}")
    call = LossCall(target, *checked_options(_FUNCTION, (name, scores), None, *options))
    if call.tau_tensor is not None and call.tau_tensor.is_cpu:  # The ranks compare the number.
        return _checked(scores, target, group, *options[:4], call.tau_tensor.item(), *options[5:])
    return call


def loss_of_shards(scores: Tensor, call: Call, parts: Parts, dtype: Any) -> Tensor:
    saves = wants_gradient(scores)

    def forward(scores: Tensor) -> tuple[Tensor, Tensor]:
        loss = scores.new_empty(call.rows() if call.reduction == "none" else (), dtype=dtype)
        state = call.target.new_empty(parts.state_size() if saves else 0)
        parts.forward(loss, state, [(0, scores)])
        return loss, state

    def backward(*inputs: Tensor) -> tuple[Tensor]:
        parts.backward(gradient := empty_rows_like(inputs[2], 1), inputs, 0, 0)
        return (gradient,)

    return Collective.apply(forward, backward, scores.resolve_neg())  # type: ignore[no-any-return, no-untyped-call]
