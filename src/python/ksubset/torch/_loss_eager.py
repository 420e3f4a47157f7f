"""The commonest call, a matrix of scores in training, in as few Python steps as it can take.

For all but the largest batches on a GPU, the host's time is all the time there is. So what follows
from shapes and options is worked out once, one allocation holds the state and the workspace, and
the checks of dtypes and devices are left to the extension. Any other call, and any mistake, is
declined: `_loss` then checks it in full and runs the operators of `_loss_operators`.
"""

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor, int64, is_grad_enabled
from torch.utils.dlpack import to_dlpack

from ksubset import _native
from ksubset.torch._loss_operators import topk_loss_backward
from ksubset.torch._operator import are_plain, bare_apply
from ksubset.torch._tensors import launch, result_dtype


class _Plan(NamedTuple):
    loss_shape: tuple[int, ...]
    state_size: int
    native: _native.LossOptions
    options: tuple[Any, ...]


@functools.lru_cache(maxsize=64, typed=True)
def _plan(shape: tuple[int, int], on_gpu: bool, *options: Any) -> _Plan | None:
    rows, classes = shape
    kind, k, _, alpha, ignore_index, reduction = options
    if not (type(k) is type(ignore_index) is int and type(alpha) in (int, float)):
        raise TypeError  # which, unlike None, keeps these arguments out of the cache
    if not 1 <= k <= classes:
        return None
    spare = _native.loss_workspace_size(rows, classes, k) if on_gpu else 0
    # The workspace now lives until the backward pass, so it must be small beside the scores.
    if 8 * spare > max(rows * classes, 1 << 23):
        return None
    size = _native.loss_state_size(rows, kind, k) + spare
    loss_shape = (rows,) if reduction == "none" else ()
    return _Plan(loss_shape, size, _native.loss_options(*options), options)


def quick_loss(
    scores: Any,
    target: Any,
    kind: str,
    k: Any,
    tau: Any,
    alpha: Any,
    ignore_index: Any,
    reduction: Any,
) -> Tensor | None:
    """The loss, or None."""
    if not (
        type(scores) is type(target) is Tensor
        and are_plain((scores,))
        and type(tau) in (float, int)
        and scores.requires_grad
        and is_grad_enabled()
        and scores.ndim == 2
        and target.ndim == 1
    ):
        return None
    try:
        plan = _plan(scores.shape, scores.is_cuda, kind, k, tau, alpha, ignore_index, reduction)
        return None if plan is None else _record(scores, (target, plan))
    except (TypeError, ValueError, BufferError, RuntimeError):
        # The last two are how DLPack refuses a target that is not plain memory.
        return None


class TopkLoss(torch.autograd.Function):
    """All but the scores come in one tuple, since autograd spends time on each argument."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor, call: tuple[Tensor, _Plan]) -> Tensor:
        target, plan = call
        loss = scores.new_empty(plan.loss_shape, dtype=result_dtype(scores))
        state = scores.new_empty(plan.state_size, dtype=int64)
        launch(
            _native.topk_loss,
            scores,
            to_dlpack(scores),
            to_dlpack(target),
            None,
            None,
            None,
            to_dlpack(loss),
            to_dlpack(state),
            plan.native,
        )
        ctx.save_for_backward(scores, target, state)
        ctx.plan = plan
        return loss

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        scores, target, state = ctx.saved_tensors
        if is_grad_enabled() or not are_plain((upstream,)):
            problem = target, None, None, None, *ctx.plan.options
            return topk_loss_backward(scores, upstream, state, *problem), None
        gradient = torch.empty_like(scores)
        launch(
            _native.topk_loss_backward,
            scores,
            to_dlpack(scores),
            None,
            to_dlpack(state),
            to_dlpack(upstream),
            to_dlpack(gradient),
            ctx.plan.native,
        )
        return gradient, None


_record = bare_apply(TopkLoss)
