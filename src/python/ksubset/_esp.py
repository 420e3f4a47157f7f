"""Elementary symmetric polynomials of NumPy arrays."""

from collections.abc import Callable

import numpy as np
import numpy.typing as npt

from ksubset import _arrays, _checks, _native
from ksubset._arrays import FloatArray


def log_esp(x: npt.ArrayLike, k: int, *, axis: int = -1, threads: int = 1) -> FloatArray:
    """log e_0, ..., log e_k along `axis`, which has length k + 1 in the result.

    e_j is the sum, over all subsets of j items, of the product of their exp(x). -inf masks an
    item. The result has the dtype of `x`, and the same bits for any number of `threads`.
    """
    array, k, axis = _checked("log_esp", x, k, axis)
    place = _arrays.place("log_esp", threads)
    return _along(
        array, axis, k + 1, lambda x, out, axis: _native.log_esp(place, x, out, k, axis, False)
    )


def marginals(x: npt.ArrayLike, k: int, *, axis: int = -1, threads: int = 1) -> FloatArray:
    """The gradient of log e_k: numbers in [0, 1] that sum to k along `axis`.

    Each is the chance that the item is in a subset of k, drawn in proportion to the product of its
    exp(x). At k = 1 this is softmax. A row with fewer than k finite scores is NaN.
    """
    array, k, axis = _checked("marginals", x, k, axis)
    place = _arrays.place("marginals", threads)
    return _along(
        array,
        axis,
        array.shape[axis],
        lambda x, out, axis: _native.marginals(place, x, out, k, axis),
    )


def _checked(function: str, x: npt.ArrayLike, k: int, axis: int) -> tuple[FloatArray, int, int]:
    array = _arrays.floats(function, "x", x)
    axis = _checks.axis_from_end(function, "axis", axis, array.ndim)
    return array, _checks.degree(function, k, array.shape[axis]), axis


def _along(
    x: FloatArray, axis: int, length: int, kernel: Callable[[FloatArray, FloatArray, int], None]
) -> FloatArray:
    """What `kernel` writes to an array like `x`, but `length` long on `axis`."""
    if x.flags.f_contiguous and not x.flags.c_contiguous:
        # The transpose is in C order, which never needs a copy.
        return _along(x.T, -1 - axis, length, kernel).T
    shape = list(x.shape)
    shape[axis] = length
    out = np.empty(shape, x.dtype)
    kernel(_arrays.rows(x, axis), out, axis)
    return out
