"""The three steps of ksubset/loss/parts.hpp, for classes that are held in chunks or on ranks."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from ksubset import _native
from ksubset.torch._core.operator import launch
from ksubset.torch._loss.call import LossCall
from ksubset.torch._loss.shards import ClassShards


class TopkParts:
    """The smooth loss or top-k cross-entropy, with each rank's classes in `chunks` parts."""

    def __init__(self, call: LossCall, shards: ClassShards, chunks: int) -> None:
        self._call, self._shards, self._chunks = call, shards, chunks

    def state_size(self) -> int:
        fixed, one = (_native.loss.parts_state_size(rows, 1, 1) for rows in (0, 1))
        parts = self._chunks * len(self._shards.widths)
        return fixed + (one - fixed + self._call.k - 1) * parts * self._call.target.numel()

    def forward(self, loss: Tensor, state: Tensor, chunks: Iterable[tuple[int, Tensor]]) -> None:
        call, shards = self._call, self._shards
        shape = self._chunks, call.target.numel(), _native.loss.partial_size(call.k)
        partials = call.target.new_empty(shape, dtype=torch.float64)
        for out, (first, scores) in zip(partials, chunks, strict=True):
            launch(_native.loss.partials, (out, scores, shards.first_class + first, *call))
        everyones = shards.gather(partials).view(-1)
        launch(_native.loss.of_partials, (loss, state, everyones, shards.classes, *call))

    def backward(self, out: Tensor, inputs: tuple[Tensor, ...], first: int, chunk: int) -> None:
        where = self._shards.first_class + first, self._shards.place * self._chunks + chunk
        launch(_native.loss.part_backward, (out, *inputs, *where, *self._call))


class Collective(torch.autograd.Function):
    """A loss that no operator can describe, since it needs process groups. `forward(*operands)`
    gives it and a state, and `backward(upstream, state, *operands)` the gradients."""

    @staticmethod
    def forward(ctx: Any, forward: Callable[..., Any], backward: Any, *operands: Any) -> Any:
        loss, state = forward(*operands)
        ctx.save_for_backward(state, *operands)
        ctx.gradients = backward
        return loss

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        inputs = ctx.gradients, upstream.resolve_neg(), *ctx.saved_tensors
        return None, None, *_Gradients.apply(*inputs)  # type: ignore[no-untyped-call]


class _Gradients(torch.autograd.Function):
    """A node of its own, so that a second derivative raises, and is not taken for 0."""

    @staticmethod
    def forward(ctx: Any, gradients: Callable[..., Any], *inputs: Any) -> Any:
        return gradients(*inputs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        raise NotImplementedError("ksubset: a loss over sharded classes has no second derivative")
