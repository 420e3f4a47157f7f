"""From what a caller passes to the torch samplers to rows along the last axis."""

import torch
from torch import Tensor

from ksubset import _sample_checks
from ksubset.torch._tensors import check_dense, check_floats, check_same_device


def floats(function: str, name: str, value: Tensor) -> Tensor:
    """Integers, such as counts or sizes, become float64, as they do for NumPy."""
    check_dense(function, name, value)
    if not (value.is_floating_point() or value.is_complex()):
        value = value.double()
    check_floats(function, name, value)
    return value


def last_dim_rows(function: str, name: str, value: Tensor, dim: int) -> tuple[Tensor, int]:
    """The tensor with `dim` moved last, and that dim counted from the end."""
    value = floats(function, name, value)
    dim = _sample_checks.axis(function, name, "dim", dim, value.ndim)
    return (value if dim == -1 else value.movedim(dim, -1)), dim


def moved_back(rows: Tensor, dim: int) -> Tensor:
    return rows if dim == -1 else rows.movedim(-1, dim)


def indices(function: str, name: str, value: Tensor, w: Tensor) -> Tensor:
    check_dense(function, name, value)
    if value.is_floating_point() or value.is_complex() or value.dtype == torch.bool:
        raise TypeError(f"{function}: {name} has dtype {value.dtype}, but must hold integers")
    check_same_device(function, name, value, "w", w)
    return value.long()
