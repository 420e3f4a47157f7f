"""The tensors of a model file or folder, compressed or not, in their own dtypes."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ksubset._codec.models import open_model, stored_tensor
from ksubset._core.checks import AnyPath

# By safetensors' name, those that the library has no NumPy code for.
_DTYPES = {
    "F4": torch.float4_e2m1fn_x2,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E4M3FNUZ": torch.float8_e4m3fnuz,
    "F8_E5M2": torch.float8_e5m2,
    "F8_E5M2FNUZ": torch.float8_e5m2fnuz,
    "F8_E8M0": torch.float8_e8m0fnu,
    "BF16": torch.bfloat16,
}


def read_tensor(path: AnyPath, name: str) -> Tensor:
    """One tensor, on the CPU. No other is read."""
    return _tensor("read_tensor", name, *stored_tensor(path, name, widen=False))


def read_state_dict(path: AnyPath) -> dict[str, Tensor]:
    """Every tensor, on the CPU, for `load_state_dict`. No decompressed file is needed."""
    model = open_model("read_state_dict", path)
    named = enumerate(model.names())
    return {name: _tensor("read_state_dict", name, *model.read(at, False)) for at, name in named}


def _tensor(function: str, name: str, stored: str, code: str, shape: Any, data: Any) -> Tensor:
    dtype = getattr(torch, np.dtype(code).name) if code else _DTYPES.get(stored)
    if dtype is None:
        raise TypeError(f"{function}: {name!r} has dtype {stored!r}, which torch lacks")
    if stored == "F4" and shape:
        shape[-1] //= 2  # One of torch's elements is two of the file's.
    if data.size != math.prod(shape) * dtype.itemsize:
        raise ValueError(f"{function}: {name!r} has {data.size} bytes, which do not fit its shape")
    if data.size == 0:
        return torch.empty(shape, dtype=dtype, device="cpu")
    return torch.from_numpy(data).view(dtype).reshape(shape)
