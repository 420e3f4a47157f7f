"""From what a caller passes to the NumPy functions to what the extension takes."""

import decimal
import numbers
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ksubset._core import checks

FloatArray: TypeAlias = NDArray[np.floating[Any]]
IndexArray: TypeAlias = NDArray[np.int64]


def _array(function: str, name: str, value: ArrayLike) -> NDArray[Any]:
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{function}: {name} is a masked array, whose mask would be lost")
    try:
        return np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise TypeError(f"{function}: {name} cannot be made an array: {error}") from error


def is_missing(item: Any) -> bool:
    """None, NaN, NaT or pandas' NA."""
    return item is None or type(item).__name__ == "NAType" or bool(np.all(item != item))


def floats(function: str, name: str, value: ArrayLike) -> FloatArray:
    """`value` itself if it is an aligned, native array of floats. Other numbers become float64."""
    array = _array(function, name, value)
    if array.dtype.kind in "biu":
        return array.astype(np.float64)
    if array.dtype.kind == "O" and array.ndim > 0:
        for at in (at for at, item in np.ndenumerate(array) if is_missing(item)):
            raise ValueError(f"{function}: {name}[{', '.join(map(str, at))}] is missing")
        if all(isinstance(item, numbers.Real | decimal.Decimal) for item in array.flat):
            return array.astype(np.float64)
    if array.dtype.char not in "efd":
        raise checks.wrong_dtype(function, name, array.dtype, "must be float16, float32 or float64")
    if array.dtype.isnative and array.flags.aligned:
        return array
    return array.astype(array.dtype.newbyteorder("="), order="C")


def rows(function: str, name: str, value: ArrayLike, axis: int) -> tuple[FloatArray, int]:
    """`floats`, and the axis counted from the end."""
    array = floats(function, name, value)
    return array, checks.axis(function, name, "axis", axis, array.ndim)


def indices(function: str, name: str, value: ArrayLike) -> IndexArray:
    array = _array(function, name, value)
    if array.dtype.kind not in "iu" and array.size > 0:
        raise checks.wrong_dtype(function, name, array.dtype, "must hold integers")
    return np.require(array, np.int64, ["C", "A"])


def wide(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """float16 holds neither a small probability nor its inverse, nor a long sum."""
    return np.promote_types(dtype, np.float32)
