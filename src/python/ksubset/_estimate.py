"""A total and its variance, from a sample alone."""

from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from ksubset import _arrays, _native, _sample_checks


class Estimate(NamedTuple):
    """Numbers for one sample, and arrays for a batch."""

    total: np.float64 | npt.NDArray[np.float64]
    variance: np.float64 | npt.NDArray[np.float64]
    """NaN if a design of fixed size left fewer than two draws to chance."""
    method: str
    """Where the variance came from. "deville" is an approximation; "sen_yates_grundy", "poisson",
    "successive", "uniform" and "hansen_hurwitz" are unbiased."""

    @property
    def standard_error(self) -> np.float64 | npt.NDArray[np.float64]:
        return np.sqrt(self.variance)


def horvitz_thompson(
    values: npt.ArrayLike,
    probability: npt.ArrayLike,
    *,
    design: str | None = None,
    joint: npt.ArrayLike | None = None,
) -> Estimate:
    """The total of y, from a sample drawn without replacement: the sum of y / probability.

    Samples lie along the last axis, and the other axes broadcast. Padding is passed over.

    Args:
        values: `y[sample.index]`.
        probability: `sample.probability`.
        design: What drew the sample. The variance estimate is unbiased for poisson, successive and
            uniform. Otherwise it is Deville's approximation, which is for samples of fixed size.
        joint: `joint_probabilities(w, k, items=sample.index)`, for the Sen-Yates-Grundy estimate.
            That is unbiased if every pair can be drawn together, as with conditional_poisson.
    """
    method = _sample_checks.variance_method(design, joint is not None)
    return _estimate("horvitz_thompson", method, values, probability, joint)


def hansen_hurwitz(values: npt.ArrayLike, probability: npt.ArrayLike) -> Estimate:
    """The total of y, from draws with replacement: the mean of y / probability, repeats included.

    The arguments are as for `horvitz_thompson`. The variance estimate is unbiased.
    """
    return _estimate("hansen_hurwitz", "hansen_hurwitz", values, probability, None)


def _estimate(
    function: str,
    method: str,
    values: npt.ArrayLike,
    probability: npt.ArrayLike,
    joint: npt.ArrayLike | None,
) -> Estimate:
    observed = _arrays.floats(function, "values", values)
    chances = _arrays.floats(function, "probability", probability)
    pairs = None if joint is None else _arrays.floats(function, "joint", joint)
    _sample_checks.estimate_shapes(
        function, observed.shape, chances.shape, None if pairs is None else pairs.shape
    )
    shape = np.broadcast_shapes(observed.shape, chances.shape)
    if pairs is not None:
        pairs = _arrays.rows(np.broadcast_to(pairs, (*shape, shape[-1])), -1)
    observed, chances = (_arrays.rows(np.broadcast_to(a, shape), -1) for a in (observed, chances))
    out = np.empty((*shape[:-1], 2))
    place = _arrays.place(function, 1)
    _native.sampling.estimate(place, observed, chances, pairs, out, function, method)
    return Estimate(out[..., 0][()], out[..., 1][()], method)
