"""The top-k losses as modules. Each option is an attribute that may be set between steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

from ksubset.torch._loss import (
    hard_topk_loss,
    rank_weight_tensor,
    smooth_topk_loss,
    topk_cross_entropy,
)
from ksubset.torch._tensors import check_floats


class _Loss(nn.Module):
    weight: Tensor | None
    _shown: tuple[str, ...]

    def __init__(self, weight: Tensor | None, ignore_index: int, reduction: str) -> None:
        super().__init__()
        if weight is not None:
            check_floats(type(self).__name__, "weight", weight)
        self.register_buffer("weight", weight)
        self.ignore_index = ignore_index
        self.reduction = reduction

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "tau":
            return super().__setattr__(name, value)
        # A tensor is a buffer, to follow the module across devices. It stays out of the state
        # dict, so that a checkpoint loads whichever of the two forms tau has.
        if hasattr(self, name):
            delattr(self, name)
        if isinstance(value, Tensor):
            return self.register_buffer(name, value, persistent=False)
        # torch.compile would take a NumPy scalar, as from a schedule, for an array.
        return super().__setattr__(name, value.item() if isinstance(value, np.generic) else value)

    def extra_repr(self) -> str:
        names = (*self._shown, "ignore_index", "reduction")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)


class SmoothTopkLoss(_Loss):
    """`smooth_topk_loss` as a module."""

    _shown = ("k", "tau", "alpha")

    def __init__(
        self,
        k: int = 5,
        *,
        tau: float | Tensor = 1.0,
        alpha: float = 1.0,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
    ) -> None:
        super().__init__(weight, ignore_index, reduction)
        self.k = k
        self.tau = tau
        self.alpha = alpha

    def forward(self, scores: Tensor, target: Tensor) -> Tensor:
        return smooth_topk_loss(
            scores,
            target,
            self.k,
            tau=self.tau,
            alpha=self.alpha,
            weight=self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
        )


class HardTopkLoss(_Loss):
    """`hard_topk_loss` as a module."""

    _shown = ("k", "alpha")

    def __init__(
        self,
        k: int = 5,
        *,
        alpha: float = 1.0,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
    ) -> None:
        super().__init__(weight, ignore_index, reduction)
        self.k = k
        self.alpha = alpha

    def forward(self, scores: Tensor, target: Tensor) -> Tensor:
        return hard_topk_loss(
            scores,
            target,
            self.k,
            alpha=self.alpha,
            weight=self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
        )


class TopkCrossEntropyLoss(_Loss):
    """`topk_cross_entropy` as a module. `rank_weight` is a buffer."""

    rank_weight: Tensor
    _shown = ("tau",)

    def __init__(
        self,
        rank_weight: Tensor | Sequence[float],
        *,
        tau: float | Tensor = 1.0,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
    ) -> None:
        super().__init__(weight, ignore_index, reduction)
        ranks = rank_weight_tensor(type(self).__name__, rank_weight, None)
        self.register_buffer("rank_weight", ranks)
        self.tau = tau

    def forward(self, scores: Tensor, target: Tensor) -> Tensor:
        return topk_cross_entropy(
            scores,
            target,
            self.rank_weight,
            tau=self.tau,
            weight=self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
        )
