"""The two ways through a linear layer and its loss, a chunk of the scores at a time.

`ByRows` finishes each chunk of rows at once, gradients included, so it multiplies no more than the
unfused layer does. That needs one upstream gradient for all rows, a type in which the gradient
does not underflow before a loss scale reaches it, and a weight gradient that can be added up
without loss. Elsewhere `ByClasses` keeps a summary of each chunk, and the backward pass computes
the scores again: four products for three, but each weight's gradient is written once.
"""

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ksubset.torch._core.tensors import Layer, wide
from ksubset.torch._loss.interface import FusedCall, sum_factor, unchanged
from ksubset.torch._loss.shards import ClassShards

Gradients = Sequence[Tensor | None]  # of the input, the linear weight and the bias
State = Sequence[Tensor]  # three vectors of int64, which hooks that compress floats leave alone


class Problem(NamedTuple):
    """The input is a matrix."""

    layer: Layer
    call: FusedCall
    softcap: float | None
    by_rows: bool
    chunks: int
    wanted: Sequence[bool]  # which gradients

    def operands(self) -> Gradients:
        """Those whose gradients are wanted, and None for the others."""
        return [x if wanted else None for x, wanted in zip(self.layer, self.wanted, strict=True)]

    def method(self, shards: ClassShards | None = None) -> "ByRows | ByClasses":
        return ByRows(self) if self.by_rows else ByClasses(self, shards)


def rows_will_do(dtype: torch.dtype, reduction: str, wanted: Sequence[bool]) -> bool:
    if reduction == "none" or dtype is torch.float16 or not any(wanted):
        return False
    return dtype is not torch.bfloat16 or not wanted[1]


def plan(rows: int, classes: int, features: int, by_rows: bool, chunks: Any) -> tuple[bool, int]:
    """Whether to go by rows, if `by_rows` allows it, and the count of chunks."""
    if chunks is not None:
        return (True, chunks) if by_rows and chunks <= rows else (False, int(min(chunks, classes)))
    # Eight, but fewer where thin products would be slow, and more to keep each below 2^26 scores.
    scores = rows * classes
    wish = min(8, max(scores // 2**18, 1))
    least = max(min(wish, 2), scores // 2**26 + 1)
    good_rows = min(max(features // 4, 16), 256)
    count = max(min(wish, rows // good_rows), least)
    if by_rows and (count == 1 or rows // count >= min(good_rows, 64)):
        return True, int(count)
    return False, int(min(max(wish, least), max(classes // 512, min(wish, 2))))


def slices(length: int, count: int) -> list[slice]:
    """`count` of them, of which the first is the longest and the last may be empty."""
    step = -(-length // count)
    if step >= 256:
        step += -step % 64  # GEMM kernels want aligned rows and whole tiles
    return [slice(min(i * step, length), min((i + 1) * step, length)) for i in range(count)]


def _shaped(buffer: Tensor, *shape: int) -> Tensor:
    return buffer[: math.prod(shape)].view(shape)


def layer_scores(buffer: Tensor, layer: Layer, softcap: float | None) -> Tensor:
    x, matrix, bias = layer
    out = _shaped(buffer, len(x), len(matrix))
    torch.mm(x, matrix.T, out=out) if bias is None else torch.addmm(bias, x, matrix.T, out=out)
    if softcap is not None:
        out.div_(softcap).tanh_().mul_(softcap)
        if bias is not None:  # A masked class stays masked.
            out.add_(bias.where(bias == -math.inf, 0))
    return out


def _through_softcap(slopes: Tensor, scores: Tensor, softcap: float | None) -> None:
    """From slopes in the capped scores, which this overwrites, to slopes in the layer's."""
    if softcap is not None:
        tanh = scores.div_(softcap).clamp_(min=-1)
        torch.ops.aten.tanh_backward(slopes, tanh, grad_input=slopes)


class ByRows(NamedTuple):
    """The state is the gradients themselves, for an upstream gradient of 1."""

    problem: Problem

    def state_sizes(self) -> list[int]:
        operands = self.problem.operands()
        return [0 if x is None else (x.numel() * x.element_size() + 7) // 8 for x in operands]

    def gradients(self, state: State) -> Gradients:
        pairs = zip(self.problem.operands(), state, strict=True)
        return [None if x is None else _shaped(words.view(x.dtype), *x.shape) for x, words in pairs]

    def forward(self, loss: Tensor, state: State) -> None:
        (input, matrix, bias), call, softcap, _, count, _ = self.problem
        for words in state:
            words[-1:].zero_()  # the padding, so that the operator's outputs repeat
        grad_input, grad_weight, grad_bias = self.gradients(state)
        total, factor = loss.new_zeros((), dtype=torch.float64), sum_factor(call)
        bias_sum, chunks = loss.new_zeros((), dtype=wide(loss.dtype)), slices(len(input), count)
        buffers = input.new_empty(2, chunks[0].stop * len(matrix))
        for index, rows in enumerate(chunks):
            x, own = input[rows], call.mapped(operator.itemgetter(rows), unchanged)
            if index > 0 and len(x) == 0:
                break
            scores = layer_scores(buffers[0], (x, matrix, bias), softcap)
            slopes = _shaped(buffers[1], *scores.shape)
            total += own.summed(scores, slopes, factor)
            _through_softcap(slopes, scores, softcap)
            if grad_input is not None:
                torch.mm(slopes, matrix, out=grad_input[rows])
            if grad_weight is not None:
                grad_weight.addmm_(slopes.T, x, beta=min(index, 1))
            if grad_bias is not None:
                grad_bias.copy_(bias_sum := bias_sum + slopes.sum(0).to(bias_sum))
        loss.copy_(total * factor)

    def backward(self, out: Gradients, upstream: Tensor, state: State) -> None:
        for result, gradient in zip(out, self.gradients(state), strict=True):
            if result is not None and gradient is not None:
                torch.mul(gradient, upstream, out=result)


class ByClasses:
    """The state is that of the loss over parts. With `shards`, the layer has this rank's classes,
    and the input's gradient is their term of it."""

    def __init__(self, problem: Problem, shards: ClassShards | None) -> None:
        self._problem, shards = problem, shards or ClassShards((), [problem.layer[1].shape[0]])
        self._parts = problem.call.parts(shards, problem.chunks)

    def state_sizes(self) -> list[int]:
        return [self._parts.state_size() if any(self._problem.wanted) else 0, 0, 0]

    def _chunks(self) -> Iterator[tuple[slice, Tensor]]:
        """Each chunk's classes and scores, which the next one overwrites."""
        input, matrix, bias = self._problem.layer
        chunks = slices(len(matrix), self._problem.chunks)
        buffer = input.new_empty(len(input) * chunks[0].stop)
        for own in chunks:
            layer = input, matrix[own], None if bias is None else bias[own]
            yield own, layer_scores(buffer, layer, self._problem.softcap)

    def forward(self, loss: Tensor, state: State) -> None:
        self._parts.forward(loss, state[0], ((own.start, x) for own, x in self._chunks()))

    def backward(self, out: Gradients, upstream: Tensor, state: State) -> None:
        (input, matrix, _), (grad_input, grad_weight, grad_bias) = self._problem.layer, out
        input_sum = None if grad_input is None else torch.zeros_like(input, dtype=wide(input.dtype))
        for chunk, (classes, scores) in enumerate(self._chunks()):
            if chunk == 0:
                buffer = scores.new_empty(scores.numel())
            slopes = _shaped(buffer, *scores.shape)
            self._parts.backward(slopes, (upstream, state[0], scores), classes.start, chunk)
            _through_softcap(slopes, scores, self._problem.softcap)
            if input_sum is not None:
                input_sum += torch.mm(slopes, matrix[classes], out=grad_input)
            if grad_weight is not None:
                torch.mm(slopes.T, input, out=grad_weight[classes])
            if grad_bias is not None:
                grad_bias[classes] = slopes.sum(0)
        if grad_input is not None and input_sum is not None:
            grad_input.copy_(input_sum)
