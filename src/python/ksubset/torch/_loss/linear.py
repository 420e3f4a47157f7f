"""The top-k losses, fused with the linear layer that makes their scores."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ksubset import _native
from ksubset.torch._core.operator import launch
from ksubset.torch._core.tensors import Layer, check_floats
from ksubset.torch._loss.call import SCHEMA, LossCall, check_values, checked_options, checked_target
from ksubset.torch._loss.functions import rank_weight_tensor
from ksubset.torch._loss.fused import FusedLoss, Unchecked, checked_chunking
from ksubset.torch._loss.operators import topk_loss
from ksubset.torch._loss.parts import TopkParts

_FUNCTIONS = {"smooth": "linear_smooth_topk_loss", "cross_entropy": "linear_topk_cross_entropy"}


def linear_smooth_topk_loss(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    k: int = 5,
    *,
    linear_bias: Tensor | None = None,
    tau: float | Tensor = 1.0,
    alpha: float = 1.0,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    softcap: float | None = None,
    chunks: int | None = None,
) -> Tensor:
    """`smooth_topk_loss` of `linear(input, linear_weight, linear_bias)`, which is never held whole.

    Args:
        input: (..., features). If it is in a half type, as autocast leaves it, float32 parameters
            are cast to that.
        linear_weight: (classes, features), as in `torch.nn.Linear`. A parameter of `fully_shard`
            is gathered and reduced as in its own forward pass. For another DTensor that is sharded,
            as under tensor parallelism, the ranks have one batch and split the classes.
        target: Class indices, in the shape of `input` without its features.
        linear_bias: (classes,). -inf masks a class.
        softcap: If given, each unmasked score s becomes softcap * tanh(s / softcap).
        chunks: How many pieces the scores are cut into. More take less memory and more time. Left
            out, it is 8, more for over 2^29 scores, and fewer for small batches or layers.
        k, tau, alpha, weight, ignore_index, reduction: As for `smooth_topk_loss`, but alpha is a
            number and tau has no gradient.
    """
    layer = input, linear_weight, linear_bias
    options = weight, None, "smooth", k, tau, alpha, ignore_index, reduction
    return linear_loss(layer, target, options, softcap, chunks)


def linear_topk_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    rank_weight: Tensor | Sequence[float],
    *,
    linear_bias: Tensor | None = None,
    tau: float | Tensor = 1.0,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    softcap: float | None = None,
    chunks: int | None = None,
) -> Tensor:
    """`topk_cross_entropy`, fused as `linear_smooth_topk_loss` is, with the same arguments."""
    check_floats("linear_topk_cross_entropy", "input", input)
    ranks = rank_weight_tensor("linear_topk_cross_entropy", rank_weight, input.device)
    options = weight, ranks, "cross_entropy", ranks.shape[0], tau, 0.0, ignore_index, reduction
    return linear_loss((input, linear_weight, linear_bias), target, options, softcap, chunks)


def linear_loss(
    layer: Layer, target: Tensor, options: Any, softcap: Any, chunks: Any, dtype: Any = None
) -> Tensor:
    weight, _, kind, _, tau, *_ = options
    function = _FUNCTIONS[kind]

    def checked(layer: Layer) -> LossCall:
        labels = checked_target(function, target, "input", layer[0], -1)
        lead, classes = ("input", layer[0]), layer[1].shape[0]
        return LossCall(labels, *checked_options(function, lead, classes, *options))

    rows = target.shape if isinstance(target, Tensor) else None
    own = Unchecked(checked, (target, tau, weight), rows)
    return _fused(function, checked_chunking(function, softcap, chunks), layer, own, dtype)


class _FusedCall(LossCall):
    def check(self, classes: int) -> None:
        check_values(_FUNCTIONS[self.kind], self, classes)

    def summed(self, scores: Tensor, slopes: Tensor, factor: Tensor) -> Any:
        call = self._replace(reduction="sum")
        value, saved = topk_loss.run((scores, *call, torch.float64, True))
        launch(_native.loss.backward, (slopes, factor, saved, scores, *call))
        return value

    def parts(self, shards: Any, chunks: int) -> TopkParts:
        return TopkParts(self, shards, chunks)


_fused = FusedLoss("linear_topk_loss", _FusedCall, SCHEMA)
