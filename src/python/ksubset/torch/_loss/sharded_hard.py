"""The hard loss for classes that are split among ranks.

A row's k-th rival is among its shards' k + 1 largest scores. The ranks gather those and the label's
score, in the order of their classes so that ties fall as they would, and take the loss of that.
"""

import itertools
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ksubset.torch._core.internals import wants_gradient
from ksubset.torch._loss.call import LossCall, check_values
from ksubset.torch._loss.interface import sum_factor
from ksubset.torch._loss.operators import topk_loss
from ksubset.torch._loss.shards import ClassShards

_IGNORED = -1
_NO_CLASS = -2  # On a GPU the kernel makes such a row NaN.


def hard_loss_of_shards(function: str, scores: Tensor, call: LossCall, shards: Any) -> Tensor:
    """In float64."""
    target, slots, axis = call.target.reshape(-1), call.k + 2, min(1, scores.ndim - 1)
    matrix = scores.movedim(axis, -1).reshape(len(target), scores.shape[axis])
    candidates, labels = _Candidates.apply(matrix, target, slots, shards)  # type: ignore[no-untyped-call]
    differs, ignored = (labels != labels[0]).any(0), target == call.ignore_index
    if target.is_cpu and differs.any():
        raise ValueError(
            f"{function}: target[{int(differs.nonzero()[0])}] differs between the ranks "
            "that share the classes, but they must have the same rows and labels"
        )
    check_values(function, call, shards.classes)

    ends = itertools.accumulate(shards.widths[:-1])
    column = sum(((target >= end) * slots for end in ends), torch.zeros_like(target))
    column.masked_fill_((target < 0) | (target >= shards.classes), _NO_CLASS)
    column.masked_fill_(ignored, _IGNORED).masked_fill_(differs, _NO_CLASS)
    among = call._replace(target=column, weight=None, ignore_index=_IGNORED, reduction="none")
    losses: Tensor = topk_loss(candidates, *among, torch.float64, wants_gradient(candidates))[0]
    if call.weight is not None:
        used = call.weight[target.clamp(0, len(call.weight) - 1)].double()
        used = used.where(used.isfinite() & (used >= 0), torch.nan).masked_fill(ignored, 0)
        losses = losses.masked_fill(losses.isinf() & (used == 0), 0) * used
    if call.reduction == "none":
        return losses.view(call.target.shape)
    return losses.sum() * sum_factor(call)


def _largest(matrix: Tensor, count: int) -> Tensor:
    """The ascending columns of each row's largest. Ties go to the lower column, unlike topk's."""
    values, columns = matrix.topk(count)
    least, width = values[:, -1:], matrix.shape[1]
    numbers = torch.arange(width, dtype=torch.int32, device=matrix.device)
    first_tied = numbers.where(matrix == least, width).topk(count, largest=False).values
    tied = values == least
    earliest = first_tied.gather(1, (tied.cumsum(1) - 1).clamp(min=0))
    return torch.where(tied, earliest, columns).sort().values


class _Candidates(torch.autograd.Function):
    """For each shard, `slots` columns: the label's score, then the largest rivals; -inf where it
    has none. One more column of -inf comes last, whose slope is that of all other classes: 0, or
    NaN in a row that holds one. Also gives every rank's labels."""

    @staticmethod
    def forward(ctx: Any, matrix: Tensor, target: Tensor, slots: int, shards: ClassShards) -> Any:
        rows, width = matrix.shape
        # The column `width` stands for none.
        columns = target.new_full((rows, slots), width)
        message = matrix.new_full((rows, slots + 1), -torch.inf, dtype=torch.float64)
        if width > 0:
            label = (target - shards.first_class).unsqueeze(1)
            columns[:, :1] = label.where((label >= 0) & (label < width), width)
            top = _largest(matrix, min(slots - 1, width))
            columns[:, 1 : 1 + top.shape[1]] = top.where(top != label, width)
            held = matrix.gather(1, columns.clamp(max=width - 1))
            message[:, :-1] = held.masked_fill(columns == width, -torch.inf)
        message.view(torch.int64)[:, -1] = target
        messages = shards.gather(message)
        candidates = messages[..., :-1].transpose(0, 1).flatten(1)
        labels = messages.view(torch.int64)[..., -1]
        ctx.save_for_backward(columns)
        ctx.start, ctx.width, ctx.dtype = shards.place * slots, width, matrix.dtype
        return functional.pad(candidates, (0, 1), value=-torch.inf), labels

    @staticmethod
    def backward(ctx: Any, slopes: Tensor, _: Any) -> tuple[Tensor | None, ...]:
        (columns,) = ctx.saved_tensors
        slopes = slopes.to(ctx.dtype)
        own = slopes.narrow(1, ctx.start, columns.shape[1])
        gradient = slopes[:, -1:].expand(-1, ctx.width + 1).scatter(1, columns, own)
        return gradient[:, :-1], None, None, None
