"""How many bits an ideal coder would spend on quantised data."""

import numpy as np
import numpy.typing as npt

from ksubset import _checks
from ksubset._native import weights as _native


def entropy(symbols: npt.ArrayLike) -> float:
    """-sum p log2 p over the frequencies p of the distinct values: bits a symbol. 0 for none."""
    bits, count = _information("entropy", symbols)
    return bits / count if count else 0.0


def bits_per_pixel(symbols: npt.ArrayLike, pixels: int) -> float:
    """entropy x symbols / pixels, for the quantised features of an image. It counts no table."""
    pixels = _checks.integer("bits_per_pixel", "pixels", pixels)
    if pixels < 1:
        raise ValueError(f"bits_per_pixel: pixels is {pixels}, but must be at least 1")
    return _information("bits_per_pixel", symbols)[0] / pixels


def _information(function: str, symbols: npt.ArrayLike) -> tuple[float, int]:
    array = np.asarray(symbols)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{function}: symbols has dtype {array.dtype}, but must hold real numbers")
    counts = np.unique(array, return_counts=True)[1]
    return _native.information(counts.tolist()), array.size
