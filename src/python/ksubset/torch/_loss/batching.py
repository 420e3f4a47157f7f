"""vmap of a loss: a batch of calls becomes one call with all their rows."""

from typing import Any

from torch import Tensor

from ksubset.torch._core.operator import batch_first
from ksubset.torch._loss.call import LossCall
from ksubset.torch._loss.interface import sum_factor, sum_rows


class Fold:
    """`call` is the folded one. It is not reduced, since each member has a mean of its own."""

    def __init__(self, size: int, target_dim: int | None, fields: Any) -> None:
        self._size, call = size, LossCall(*fields)
        self._each = call._replace(target=batch_first(call.target, target_dim, size))
        self._shape, self._reduction = self._each.target.shape, call.reduction
        self.call = call._replace(target=self.rows(call.target, target_dim), reduction="none")

    def rows(self, x: Tensor, dim: int | None) -> Tensor:
        """A member that is a single row has no axis of rows to merge with."""
        x = batch_first(x, dim, self._size)
        return x if len(self._shape) == 1 else x.flatten(0, 1)

    def upstream(self, upstream: Tensor, dim: int | None) -> Tensor:
        """The upstream gradient of each row."""
        upstream = batch_first(upstream, dim, self._size)
        if self._reduction != "none":
            upstream = upstream * sum_factor(self._each, 1)
            upstream = upstream.reshape(self._size, *(1 for _ in self._shape[1:]))
        return self.rows(upstream.expand(self._shape), 0)

    def unfold(self, x: Tensor) -> Tensor:
        return x if len(self._shape) == 1 else x.reshape(*self._shape[:2], *x.shape[1:])

    def reduce(self, per_row: Tensor) -> Tensor:
        each = self.unfold(per_row)
        return each if self._reduction == "none" else sum_rows(each, 1) * sum_factor(self._each, 1)
