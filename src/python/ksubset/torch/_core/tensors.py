"""Checks of tensors, and the types and layouts of results."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ksubset._core import checks

Layer = tuple[Tensor, Tensor, Tensor | None]  # the input, the weight and the bias
Lead = tuple[str, Tensor] | None  # a tensor whose device another must have, and its name

_HALVES = (torch.float16, torch.bfloat16)
FLOATS = (torch.float32, torch.float64, *_HALVES)


def is_dtensor(value: Any) -> bool:
    """Without importing torch.distributed.tensor, which is slow."""
    if value is None or type(value) is Tensor:  # every call of a loss asks this
        return False
    return isinstance(value, Tensor) and hasattr(value, "device_mesh")


def check_dense(function: str, name: str, value: Any, lead: Lead = None) -> None:
    if not isinstance(value, Tensor):
        raise checks.wrong_type(function, name, value, "a tensor")
    if value.layout is not torch.strided or value.is_nested:
        raise TypeError(f"{function}: {name} must be a dense tensor, not a sparse or nested one")
    if lead is not None and value.device != (device := lead[1].device):
        raise ValueError(f"{function}: {name} is on {value.device}, but {lead[0]} is on {device}")


def check_floats(function: str, name: str, value: Any, lead: Lead = None) -> None:
    check_dense(function, name, value, lead)
    if value.dtype not in FLOATS:
        rule = "must be float16, bfloat16, float32 or float64"
        raise checks.wrong_dtype(function, name, value.dtype, rule)
    if not (value.is_cpu or value.is_cuda or value.is_meta):
        raise checks.invalid(function, name, f"on {value.device}", "on cpu or cuda")


def check_one_element(function: str, name: str, value: Tensor) -> None:
    if value.numel() != 1:
        raise ValueError(f"{function}: {name} has {value.numel()} elements, but must have one")


def floats(function: str, name: str, value: Tensor, lead: Lead = None) -> Tensor:
    """Integers, such as counts or sizes, become float64, as they do for NumPy."""
    check_dense(function, name, value)
    value = value if value.is_floating_point() or value.is_complex() else value.double()
    check_floats(function, name, value, lead)
    return value


def rows(function: str, name: str, value: Tensor, dim: int) -> tuple[Tensor, int]:
    """`floats`, and the dim counted from the end."""
    return floats(function, name, value), checks.axis(function, name, "dim", dim, value.ndim)


def indices(function: str, name: str, value: Any, lead: Lead) -> Tensor:
    check_dense(function, name, value, lead)
    if value.is_floating_point() or value.is_complex() or value.dtype == torch.bool:
        raise checks.wrong_dtype(function, name, value.dtype, "must hold integers")
    return value.long()  # type: ignore[no-any-return]


def layer_operands(function: str, layer: Layer, prefix: str = "") -> Layer:
    """In the one dtype that autocast would give. Errors put `prefix` before "weight" and "bias"."""
    cast: list[Any] = []
    for name, x in zip(("input", prefix + "weight", prefix + "bias"), layer, strict=True):
        if x is not None or len(cast) < 2:
            check_floats(function, name, x, ("input", layer[0]))
        if x is not None and x.dtype != torch.float64 and _under_autocast(x):
            x = x.to(torch.get_autocast_dtype(x.device.type))
        if x is not None and cast and x.dtype != cast[0].dtype:
            raise checks.wrong_dtype(function, name, x.dtype, f"input has {cast[0].dtype}")
        cast.append(x)
    input, weight, bias = cast
    if bias is not None and bias.shape != weight.shape[:1]:
        rule = f"must have {tuple(weight.shape[:1])}, as {prefix}weight is {tuple(weight.shape)}"
        raise checks.wrong_shape(function, prefix + "bias", bias.shape, rule)
    return input, weight, bias


def _under_autocast(x: Tensor) -> bool:
    return not x.is_meta and torch.is_autocast_enabled(x.device.type)


def varies(number: float) -> bool:
    """Whether a graph that is being compiled has seen it change. As an operator's float argument it
    would then have the graph compiled again for each value, which a tensor does not."""
    if not torch.compiler.is_dynamo_compiling():
        return False
    from torch.fx.experimental.symbolic_shapes import has_static_value  # It brings in sympy.

    return not has_static_value(number)


def result_dtype(x: Tensor) -> torch.dtype:
    """That of `x`, but float32 in place of a half type under autocast, as for torch's losses."""
    dtype = x.dtype
    return torch.float32 if dtype in _HALVES and _under_autocast(x) else dtype


def wide(dtype: torch.dtype) -> torch.dtype:
    """Half types hold neither a small probability nor its inverse well, nor a long sum."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def empty_rows_like(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    """A tensor like `x` that the kernels can write along `dim`; if they can, in the same layout."""
    keep = x.ndim <= 3 or (dim % 4 == 1 and x.is_contiguous(memory_format=torch.channels_last))
    return torch.empty_like(x, dtype=dtype) if keep else x.new_empty(x.shape, dtype=dtype)


class _StraightThrough(torch.autograd.Function):
    """Gives `values()`, whose gradient goes to `x` unchanged."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, values: Any) -> Any:
        ctx.device = x.device
        return values()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad.to(ctx.device), None


straight_through: Callable[[Tensor, Any], Tensor] = _StraightThrough.apply
