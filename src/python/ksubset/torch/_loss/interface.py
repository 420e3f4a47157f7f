"""What the code for chunks, shards and DTensors asks of a loss, whichever it is."""

import math
from collections.abc import Callable, Iterable
from typing import Any, Protocol

import torch
from torch import Tensor


class Call(Protocol):
    """A loss's arguments but for its scores, as a named tuple."""

    @property
    def target(self) -> Tensor:
        """In int64, on the call's device."""

    @property
    def reduction(self) -> str: ...

    def _replace(self, *, reduction: str) -> Any: ...

    def rows(self) -> torch.Size: ...

    def mapped(self, by_row: Callable[[Tensor], Tensor], shared: Callable[[Any], Any]) -> Any:
        """With `by_row` of the tensors that start with `rows()`, and `shared` of the rest."""

    def total_weight(self) -> Tensor:
        """The divisor of a mean, in float64."""

    def terms(self) -> dict[str, Any]:
        """What the ranks that share its classes must agree on."""


class Parts(Protocol):
    """A loss over classes that are held in chunks or on ranks."""

    def state_size(self) -> int:
        """In int64 words. The rows and k may be symbolic."""

    def forward(self, loss: Tensor, state: Tensor, chunks: Iterable[tuple[int, Tensor]]) -> None:
        """`chunks` gives each one's first class among this rank's, and its scores."""

    def backward(self, out: Tensor, inputs: tuple[Tensor, ...], first: int, chunk: int) -> None:
        """Writes one chunk's gradient. `inputs` are the upstream, the state and its scores."""


class FusedCall(Call, Protocol):
    """A call with one axis of rows, which knows its kernels."""

    def check(self, classes: int) -> None:
        """The kernel's check of values, ahead of it, so that an error has the row's place in the
        whole batch. A GPU is not waited for."""

    def summed(self, scores: Tensor, slopes: Tensor, factor: Tensor) -> Tensor:
        """The sum of the losses, in float64. `factor` times its gradient goes to `slopes`."""

    def parts(self, shards: Any, chunks: int) -> Parts: ...


def unchanged(x: Any) -> Any:
    return x


def flattened(call: Call) -> Any:
    """With one axis of rows."""
    rows = call.rows()
    return call.mapped(lambda x: x.reshape(math.prod(rows), *x.shape[len(rows) :]), unchanged)


def sum_rows(x: Tensor, members: int = 0) -> Tensor:
    return x.unsqueeze(-1).flatten(members).sum(members, dtype=torch.float64)


def sum_factor(call: Any, *members: int) -> Tensor:
    """What turns the sum of a call's losses into its result."""
    if call.reduction != "mean":
        return torch.ones((), dtype=torch.float64, device=call.target.device)
    total: Tensor = call.total_weight(*members)
    return total.reciprocal().where(total != 0, 0)
