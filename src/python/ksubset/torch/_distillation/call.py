"""The distillation loss's arguments, and its kernels on chunks of rows and on parts of a row."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ksubset import _native
from ksubset.torch._core.operator import launch
from ksubset.torch._loss.interface import sum_factor, sum_rows
from ksubset.torch._loss.shards import ClassShards

SUMMARY = 4  # The columns of SummaryColumn in distillation/detail/call.hpp. The first is the loss.
SCHEMA = "Tensor index, Tensor probability, Tensor? mask, float temperature, str reduction"


class DistillationCall(NamedTuple):
    """A `FusedCall`. The target is the index."""

    target: Tensor
    probability: Tensor
    mask: Tensor | None
    temperature: float
    reduction: str

    def tokens(self) -> Tensor:
        """A position that does not count is all padding."""
        return self.target if self.mask is None else self.target.where(self.mask[..., None], -1)

    def rows(self) -> torch.Size:
        return self.target.shape[:-1]

    def mapped(self, by_row: Callable[[Tensor], Tensor], shared: Callable[[Any], Any]) -> Any:
        mask = None if self.mask is None else by_row(self.mask)
        return DistillationCall(by_row(self.target), by_row(self.probability), mask, *self[3:])

    def total_weight(self) -> Tensor:
        return sum_rows(((self.tokens() >= 0) & (self.probability != 0)).any(-1))

    def terms(self) -> dict[str, Any]:
        return {
            "k": self.target.shape[-1],
            "the count of positions": self.rows().numel(),
            "temperature": self.temperature,
            "reduction": self.reduction,
        }

    def check(self, classes: int) -> None:
        if self.target.is_cpu:
            logits = torch.empty((), device="cpu").expand(*self.rows(), classes)
            inputs = logits, self.tokens(), self.probability
            _native.distillation.check_targets("linear_distillation_loss", *inputs)

    def summed(self, scores: Tensor, slopes: Tensor, factor: Tensor) -> Tensor:
        summary = scores.new_empty(len(scores), SUMMARY, dtype=torch.float64)
        inputs = scores, self.tokens(), self.probability, self.temperature, 0, -1
        launch(_native.distillation.forward, (summary, *inputs))
        upstream = factor.expand(len(scores))
        launch(_native.distillation.backward, (slopes, upstream, summary, *inputs))
        return summary[:, 0].sum()

    def parts(self, shards: ClassShards, chunks: int) -> "_Parts":
        return _Parts(self, shards, chunks)


class _Parts(NamedTuple):
    """The state is the summary of the whole rows."""

    call: DistillationCall
    shards: ClassShards
    chunks: int

    def state_size(self) -> int:
        return SUMMARY * self.call.rows()[0]

    def forward(self, loss: Tensor, state: Tensor, chunks: Iterable[tuple[int, Tensor]]) -> None:
        call, shape = self.call, (self.chunks, *self.call.rows(), SUMMARY)
        summaries = call.target.new_empty(shape, dtype=torch.float64)
        for out, (first, scores) in zip(summaries, chunks, strict=True):
            launch(_native.distillation.forward, (out, scores, *self._rest(first)))
        whole = _joined(self.shards.gather(summaries).flatten(0, 1), call.temperature)
        losses = whole[:, 0]
        loss.copy_(losses if call.reduction == "none" else losses.sum() * sum_factor(call))
        if state.numel() > 0:
            state.copy_(whole.view(torch.int64).view(-1))

    def backward(self, out: Tensor, inputs: tuple[Tensor, ...], first: int, chunk: int) -> None:
        upstream, state, scores = inputs
        upstream = (upstream.double() * sum_factor(self.call)).expand(len(scores))
        summary = state.view(torch.float64).view(len(scores), SUMMARY)
        launch(_native.distillation.backward, (out, upstream, summary, scores, *self._rest(first)))

    def _rest(self, first: int) -> tuple[Any, ...]:
        call, shards = self.call, self.shards
        where = shards.first_class + first, shards.classes
        return call.tokens(), call.probability, call.temperature, *where


def _joined(parts: Tensor, temperature: float) -> Tensor:
    """The summary of whole rows, from their parts' along the first axis."""
    loss, tops, log_masses, weight = parts.unbind(-1)
    top = tops.amax(0)
    log_masses = log_masses + (tops - top) / temperature
    log_mass = log_masses.logsumexp(0)
    loss = loss + weight * (log_mass - log_masses.nan_to_num(torch.nan, neginf=0))
    return torch.stack([loss.sum(0), top, log_mass, weight.sum(0)], -1)
