"""The loss on plain tensors, in as few Python steps as it can take.

For a small batch on a GPU the host's time is all the time there is. This does what the operators
of `_loss_operators` do, without their general machinery, and hands any other case over to them.
"""

from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from ksubset import _native
from ksubset.torch._loss_operators import state_sizes, topk_loss_backward
from ksubset.torch._operator import are_plain, bare_apply
from ksubset.torch._tensors import column, empty_rows_like, launch, rows


def compute_loss(
    tensors: tuple[Any, ...], options: tuple[Any, ...], dtype: torch.dtype, state: object
) -> Tensor:
    scores, target, weight, rank_weight, tau = tensors
    loss: Tensor = scores.new_empty(target.shape if options[-1] == "none" else (), dtype=dtype)
    launch(
        _native.topk_loss,
        scores,
        rows(scores, 1),
        column(target),
        None if weight is None else to_dlpack(weight),
        None if rank_weight is None else to_dlpack(rank_weight),
        None if tau is None else to_dlpack(tau),
        to_dlpack(loss),
        state,
        _native.loss_options(*options),
    )
    return loss


class TopkLoss(torch.autograd.Function):
    """All but the scores come in one tuple, since autograd spends time on each argument."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor, call: tuple[Any, ...]) -> Tensor:
        tensors, options, dtype = call
        fixed, per_row = state_sizes(options[0], options[1])
        state = scores.new_empty(fixed + per_row * tensors[1].numel(), dtype=torch.float64)
        loss = compute_loss(tensors, options, dtype, to_dlpack(state))
        ctx.save_for_backward(state, *tensors)
        ctx.options = options
        return loss

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        state, scores, target, weight, rank_weight, tau = ctx.saved_tensors
        if torch.is_grad_enabled() or not are_plain((upstream,)):
            problem = target, weight, rank_weight, tau, *ctx.options
            return topk_loss_backward(scores, upstream, state, *problem), None
        gradient = empty_rows_like(scores, 1)
        launch(
            _native.topk_loss_backward,
            scores,
            rows(scores, 1),
            None if rank_weight is None else to_dlpack(rank_weight),
            to_dlpack(state),
            column(upstream),
            to_dlpack(gradient),
            _native.loss_options(*ctx.options),
        )
        return gradient, None


record_loss = bare_apply(TopkLoss)
