"""A loss's arguments, and their checks. Only the last looks at a tensor's values."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ksubset import _native
from ksubset._core import checks
from ksubset.torch._core.internals import wants_gradient
from ksubset.torch._core.tensors import (
    Lead,
    check_dense,
    check_floats,
    check_one_element,
    is_dtensor,
    varies,
)
from ksubset.torch._loss.interface import sum_rows

_NARROW_LABELS = (torch.int32, torch.int16, torch.int8, torch.uint8)


class LossCall(NamedTuple):
    """What every operator and kernel of the losses takes. `tau_tensor` overrides `tau`."""

    target: Tensor
    weight: Tensor | None
    rank_weight: Tensor | None
    tau_tensor: Tensor | None
    kind: str
    k: int
    tau: float
    alpha: float
    ignore_index: int
    reduction: str

    def rows(self) -> torch.Size:
        return self.target.shape

    def mapped(self, by_row: Callable[[Tensor], Tensor], shared: Callable[[Any], Any]) -> Any:
        return type(self)(by_row(self.target), *map(shared, self[1:]))

    def total_weight(self, members: int = 0) -> Tensor:
        """The target may start with an axis of `members`, each of which has a total."""
        counted = self.target != self.ignore_index
        if self.weight is not None:
            # A label out of range is for the kernel to report.
            labels = self.target.clamp(0, self.weight.shape[0] - 1)
            counted = torch.where(counted, self.weight[labels.unsqueeze(-1)].squeeze(-1), 0)
        return sum_rows(counted, members)

    def terms(self) -> dict[str, Any]:
        return {
            "k": self.k,
            "the count of labels": self.target.numel(),
            "tau": self.tau if self.tau_tensor is None else None,
            "alpha": self.alpha,
            "ignore_index": self.ignore_index,
            "reduction": self.reduction,
            "the length of weight": None if self.weight is None else len(self.weight),
        }


SCHEMA = (
    "Tensor target, Tensor? weight, Tensor? rank_weight, Tensor? tau_tensor, "
    "str kind, SymInt k, float tau, float alpha, int ignore_index, str reduction"
)


def checked_options(function: str, lead: Lead, classes: int | None, *options: Any) -> Any:
    """A `LossCall` from its weight on, of `options` in that order, but with one tau after k."""
    weight, rank_weight, kind, k, tau, alpha, ignore_index, reduction = options
    name = "k" if rank_weight is None else "the length of rank_weight"
    shown = "the class count" if classes is None else "the class count, {}"
    k = checks.between(function, name, k, 1, 2**63 - 1 if classes is None else classes, shown)
    if rank_weight is not None:
        check_constant(function, "rank_weight", rank_weight, lead)
    if weight is not None:
        check_constant(function, "weight", weight, lead)
        if weight.ndim != 1 or (classes is not None and len(weight) != classes):
            rule = "must have one axis" if classes is None else f"must have ({classes},)"
            raise checks.wrong_shape(function, "weight", weight.shape, rule)
    tau_tensor = None
    if isinstance(tau, Tensor):
        check_constant(function, "tau", tau, None if tau.is_cpu else lead)
        check_one_element(function, "tau", tau)
        tau_tensor, tau = tau, 1.0
    tau, alpha = checks.real(function, "tau", tau), checks.real(function, "alpha", alpha)
    if not 0 < tau < math.inf:
        raise checks.invalid(function, "tau", tau, "finite and above 0")
    if lead is not None and varies(tau):
        tau_tensor, tau = lead[1].new_ones((), dtype=torch.float64) * tau, 1.0
    if not 0 <= alpha < math.inf:
        raise checks.invalid(function, "alpha", alpha, "finite and at least 0")
    ignore_index = checks.between(function, "ignore_index", ignore_index, -(2**63), 2**63 - 1)
    checks.one_of(function, "reduction", reduction, ("none", "sum", "mean"))
    return weight, rank_weight, tau_tensor, kind, k, tau, alpha, ignore_index, reduction


def check_constant(function: str, name: str, value: Tensor, lead: Lead = None) -> None:
    check_floats(function, name, value, lead)
    if wants_gradient(value):
        cause = "requires grad, but this loss has no gradient in it"
        raise ValueError(f"{function}: {name} {cause}")


def class_axis(scores: Tensor) -> int:
    """Where the kernels look for the classes."""
    return 1 if scores.ndim > 1 else 0


def class_indices(function: str, name: str, value: Tensor, lead: Lead) -> Tensor:
    check_dense(function, name, value, lead)
    if value.dtype is torch.int64:
        return value
    if value.dtype not in _NARROW_LABELS:
        rule = "must hold class indices, in int64 or a narrower integer type"
        if name == "target" and lead is not None and lead[0] == "scores":
            rule += f". Probabilities need an unsharded loss and the shape {tuple(lead[1].shape)}"
        raise checks.wrong_dtype(function, name, value.dtype, rule)
    return value.long()


def checked_target(function: str, target: Tensor, name: str, lead: Tensor, axis: int) -> Tensor:
    """In int64. It has the shape of `lead` without `axis`, which has the classes or features."""
    target = class_indices(function, "target", target, (name, lead))
    shape = list(lead.shape)
    if not shape:
        raise ValueError(f"{function}: {name} is a scalar, but must have an axis of classes")
    del shape[axis]
    if not shape and axis == 0 and target.shape == (1,):
        return target[0]  # as cross_entropy allows
    if list(target.shape) != shape:
        rule = f"must have {tuple(shape)}, that of {name}, {tuple(lead.shape)}, without axis {axis}"
        if is_dtensor(lead):
            rule += ". A plain target holds all ranks' labels; pass one rank's through "
            rule += "DTensor.from_local"
        raise checks.wrong_shape(function, "target", target.shape, rule)
    return target


def check_values(function: str, call: LossCall, classes: int) -> None:
    """The kernel's check of labels and weights, ahead of it. A GPU is not waited for."""
    if call.target.is_cpu:
        scores = torch.empty((), device="cpu").expand(call.target.numel(), classes)
        _native.loss.check_values(function, scores, *call)
