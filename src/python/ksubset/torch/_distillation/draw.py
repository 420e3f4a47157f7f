"""Drawing sparse targets from a teacher's logits, or from its features and its head."""

import math
from typing import Any

import torch
from torch import Tensor

from ksubset import _native
from ksubset._core import checks
from ksubset.torch._core.operator import Operator, launch, one_by_one
from ksubset.torch._core.random import Seed, draw_state
from ksubset.torch._core.tensors import check_floats, indices, wide
from ksubset.torch._distillation.targets import SparseTargets, checked_temperature
from ksubset.torch._loss.chunks import layer_scores, slices
from ksubset.torch._loss.fused import checked_chunking, checked_layer

MOST_K = _native.distillation.most_k
_CHUNK_LOGITS = 2**24
_DRAW = "Tensor state, Tensor? positions, SymInt first_position, SymInt k, float temperature"


def sample_targets(
    teacher_logits: Tensor,
    k: int,
    *,
    temperature: float = 1.0,
    seed: Seed = None,
    positions: int | Tensor = 0,
) -> SparseTargets:
    """k distinct tokens of the last axis, whose weights have the teacher's softmax as their mean.

    With p = softmax(teacher_logits / temperature), a token is drawn with chance min(1, c * p), and
    weighted by p over that. A row's weights sum to 1, and its indices ascend.

    Args:
        teacher_logits: -inf masks a token, as does a logit whose weight would underflow. A row with
            fewer than k others keeps them all, and is padded. NaN or +inf is an error, and on CUDA
            gives NaN.
        seed: As for `sample`. With an integer, a row's draw depends on it and on the row's position
            alone, and not on the batch.
        positions: The first row's position, from which the others count on; or one for each row.
    """
    function = "sample_targets"
    check_floats(function, "teacher_logits", teacher_logits)
    checks.axis(function, "teacher_logits", "dim", -1, teacher_logits.ndim)
    draw = _checked(function, ("teacher_logits", teacher_logits), k, temperature, seed, positions)
    index, weight = _of_logits(teacher_logits.detach(), *draw)
    return SparseTargets(index, weight, draw[-1], teacher_logits.shape[-1])


def linear_sample_targets(
    hidden: Tensor,
    linear_weight: Tensor,
    k: int,
    *,
    linear_bias: Tensor | None = None,
    softcap: float | None = None,
    temperature: float = 1.0,
    seed: Seed = None,
    positions: int | Tensor = 0,
) -> SparseTargets:
    """`sample_targets` of `linear(hidden, linear_weight, linear_bias)`, 2^24 logits at a time.

    The layer and `softcap` are as for `linear_smooth_topk_loss`, but take no DTensors.
    """
    function = "linear_sample_targets"
    softcap = checked_chunking(function, softcap, None).softcap
    x, matrix, bias = checked_layer(function, (hidden, linear_weight, linear_bias))
    draw = _checked(function, ("hidden", x), k, temperature, seed, positions)
    layer = x.detach(), matrix.detach(), None if bias is None else bias.detach()
    index, weight = _of_layer(*layer, *draw, softcap)
    return SparseTargets(index, weight, draw[-1], matrix.shape[0])


def _checked(
    function: str, lead: tuple[str, Tensor], k: Any, temperature: Any, seed: Seed, positions: Any
) -> tuple[Tensor, Tensor | None, int, int, float]:
    k, keys, first = checks.between(function, "k", k, 1, MOST_K), None, 0
    if isinstance(positions, Tensor):
        keys = indices(function, "positions", positions, lead)
        checks.one_for_each_row(function, "positions", keys.shape, lead[1].shape[:-1])
    else:
        first = checks.between(function, "positions", positions, 0, 2**62, "2**62")
    temperature = checked_temperature(function, temperature)
    return draw_state(lead[1].device, seed, function), keys, first, k, temperature


def _empty_targets(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
    shape = *x.shape[:-1], k
    return x.new_empty(shape, dtype=torch.int64), x.new_empty(shape, dtype=wide(x.dtype))


def _draw_in_chunks(_: int, index: Tensor, weight: Tensor, x: Tensor, *args: Any) -> None:
    matrix, bias, state, positions, first, k, temperature, softcap = args
    rows, classes = math.prod(x.shape[:-1]), len(matrix)
    x, index, weight = x.reshape(rows, x.shape[-1]), index.view(rows, k), weight.view(rows, k)
    chunks = slices(rows, rows * classes // _CHUNK_LOGITS + 1)
    buffer = x.new_empty(chunks[0].stop * classes)
    positions = None if positions is None else positions.reshape(-1)
    for own in chunks:
        logits = layer_scores(buffer, (x[own], matrix, bias), softcap)
        keys = (None, first + own.start) if positions is None else (positions[own], 0)
        try:
            inputs = index[own], weight[own], logits, state, *keys, k, temperature
            launch(_native.distillation.sample_targets, inputs)
        except ValueError as error:
            raise ValueError(f"linear_{error} (counting from row {own.start})") from None


_of_logits = Operator(
    f"sample_targets(Tensor logits, {_DRAW}) -> (Tensor, Tensor)",
    lambda logits, *draw: _empty_targets(logits, draw[-2]),
    _native.distillation.sample_targets,
    batch=one_by_one,
)
_of_layer = Operator(
    f"linear_sample_targets(Tensor input, Tensor weight, Tensor? bias, {_DRAW}, float? softcap)"
    " -> (Tensor, Tensor)",
    lambda x, *rest: _empty_targets(x, rest[-3]),
    _draw_in_chunks,
    batch=one_by_one,
)
