"""The cross-entropy of a student with sparse targets, plain and fused with the student's head."""

from typing import Any

import torch
from torch import Tensor

from ksubset import _native
from ksubset._core import checks
from ksubset.torch._core.internals import uncompiled
from ksubset.torch._core.operator import Operator, save_state
from ksubset.torch._core.tensors import Layer, check_dense, check_floats, is_dtensor, result_dtype
from ksubset.torch._distillation.call import SCHEMA, SUMMARY, DistillationCall
from ksubset.torch._distillation.targets import SparseTargets, checked_targets, checked_temperature
from ksubset.torch._loss.call import check_constant
from ksubset.torch._loss.fused import FusedLoss, Unchecked, checked_chunking
from ksubset.torch._loss.interface import flattened, sum_factor
from ksubset.torch._loss.sharded import loss_of_shards

Targets = SparseTargets | tuple[Tensor, Tensor]


def distillation_loss(
    student_logits: Tensor,
    targets: Targets,
    *,
    temperature: float = 1.0,
    mask: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """-sum(weight * log_softmax(student_logits / temperature)[index]), with no factor of T^2.

    Over the draws of `sample_targets`, its mean and its gradient's are those of the dense
    cross-entropy with the teacher's softmax. Differentiable once, in the logits.

    Args:
        student_logits: (..., vocabulary), at the teacher's positions, so not shifted. It may be a
            DTensor, and shards of the vocabulary are not gathered.
        targets: SparseTargets, or any indices and probabilities, such as `p.topk(k)`.
        mask: (...), true or 1 where a position counts. One that is all padding never does.
        reduction: "mean" over the positions that count, or 0 if none does; "sum"; or "none".
    """
    function, lead = "distillation_loss", ("student_logits", student_logits)
    check_floats(function, *lead)
    checks.axis(function, lead[0], "dim", -1, student_logits.ndim)
    options = student_logits.shape[-1], temperature, mask, reduction
    call, dtype = _checked(function, lead, targets, *options), result_dtype(student_logits)
    if any(is_dtensor(x) for x in (student_logits, *call[:3])):
        run = uncompiled(_distributed, "a loss of DTensors runs outside the graph")
        return run(function, student_logits, call, dtype)  # type: ignore[no-any-return]
    return _plain(student_logits, call, None, dtype)


def linear_distillation_loss(
    hidden: Tensor,
    linear_weight: Tensor,
    targets: Targets,
    *,
    linear_bias: Tensor | None = None,
    temperature: float = 1.0,
    mask: Tensor | None = None,
    reduction: str = "mean",
    softcap: float | None = None,
    chunks: int | None = None,
) -> Tensor:
    """`distillation_loss` of `linear(hidden, linear_weight, linear_bias)`, a chunk at a time.

    The layer, `softcap` and `chunks` are as for `linear_smooth_topk_loss`.
    """
    function = "linear_distillation_loss"

    def checked(layer: Layer) -> DistillationCall:
        options = layer[1].shape[0], temperature, mask, reduction
        return _checked(function, ("hidden", layer[0]), targets, *options)

    pair: Any = (targets.index, targets.weight) if isinstance(targets, SparseTargets) else targets
    pair = pair if isinstance(pair, tuple | list) else ()
    rows = pair[0].shape[:-1] if pair and isinstance(pair[0], Tensor) else None
    how, layer = checked_chunking(function, softcap, chunks), (hidden, linear_weight, linear_bias)
    return _fused(function, how, layer, Unchecked(checked, (*pair, mask), rows))


def _checked(
    function: str, lead: tuple[str, Tensor], targets: Any, *options: Any
) -> DistillationCall:
    (vocab_size, temperature, mask, reduction), rows = options, lead[1].shape[:-1]
    temperature = checked_temperature(function, temperature)
    index, weight = checked_targets(function, targets, lead, temperature, vocab_size)
    check_constant(function, "the targets' weight", weight)
    if index.shape[:-1] != rows:
        rule = f"must have {tuple(rows)} and then k, as {lead[0]} has {tuple(lead[1].shape)}"
        raise checks.wrong_shape(function, "targets", index.shape, rule)
    mask = None if mask is None else checked_mask(function, mask, rows, lead)
    checks.one_of(function, "reduction", reduction, ("none", "sum", "mean"))
    return DistillationCall(
        _savable(index), _savable(weight), _savable(mask), temperature, reduction
    )


def _savable(x: Any) -> Any:
    """A teacher often runs in inference mode, whose tensors autograd will not keep."""
    return (
        x.clone() if x is not None and not torch.compiler.is_compiling() and x.is_inference() else x
    )


def checked_mask(function: str, mask: Tensor, rows: Any, lead: tuple[str, Tensor] | None) -> Tensor:
    """As bool. A tokenizer's attention mask holds integers."""
    check_dense(function, "mask", mask, lead)
    if mask.is_floating_point() or mask.is_complex():
        raise checks.wrong_dtype(function, "mask", mask.dtype, "must hold bool or integers")
    checks.one_for_each_row(function, "mask", mask.shape, rows)
    return mask if mask.dtype is torch.bool else mask > 0


def _distributed(function: str, logits: Tensor, call: DistillationCall, dtype: Any) -> Tensor:
    from ksubset.torch._loss import dtensor

    return dtensor.loss(function, _plain, logits, logits.ndim - 1, call, dtype)


def _plain(logits: Tensor, call: DistillationCall, shards: Any, dtype: torch.dtype) -> Tensor:
    """With `shards`, the logits may be of this rank's tokens alone."""
    if shards is not None and shards.groups:
        flat = flattened(call)
        matrix = logits.reshape(*flat.rows(), logits.shape[-1])
        loss: Tensor = loss_of_shards(matrix, flat, flat.parts(shards, 1), dtype)
        return loss.reshape(call.rows()) if call.reduction == "none" else loss
    each: Tensor = _rows(logits, call.tokens(), call.probability, call.temperature)[0]
    return (each if call.reduction == "none" else each.sum() * sum_factor(call)).to(dtype)


def _allocate(logits: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    """The summary's doubles are held as int64, which hooks that compress floats leave alone."""
    rows = logits.shape[:-1]
    summary = logits.new_empty((*rows, SUMMARY), dtype=torch.int64)
    return logits.new_empty(rows, dtype=torch.float64), summary


def _forward(threads: int, loss: Tensor, summary: Tensor, *args: Any) -> None:
    summary = summary.view(torch.float64)
    _native.distillation.forward(threads, summary, *args, 0, -1)
    loss.copy_(summary[..., 0])


def _backward(threads: int, out: Tensor, upstream: Tensor, summary: Tensor, *args: Any) -> None:
    _native.distillation.backward(threads, out, upstream, summary.view(torch.float64), *args, 0, -1)


_ROWS = "Tensor logits, Tensor index, Tensor weight, float temperature"
_rows_backward = Operator(
    f"distillation_rows_backward(Tensor upstream, Tensor summary, {_ROWS}) -> Tensor",
    lambda _, summary, logits, *rest: logits.new_empty(logits.shape),
    _backward,
)
_rows = Operator(
    f"distillation_rows({_ROWS}) -> (Tensor, Tensor)",
    _allocate,
    _forward,
    _rows_backward,
    sources=1,
    save=save_state,
)
_fused = FusedLoss("linear_distillation_loss", DistillationCall, SCHEMA)
