"""Totals, means and ratios with their variances, from a sample alone."""

from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ksubset import _native
from ksubset._core import arrays, checks, labels
from ksubset._sampling import columns
from ksubset._sampling.drawn import Estimator, estimator
from ksubset._sampling.sample import Sample


class Estimate(NamedTuple):
    """Numbers for one sample, and arrays for a batch."""

    total: np.float64 | NDArray[np.float64]
    """Or the mean or the ratio, where that was asked for. `value` is the same."""
    variance: np.float64 | NDArray[np.float64]
    """NaN if a design of fixed size left fewer than two draws to chance."""
    method: str
    """Where the variance came from. "deville" is an approximation; "sen_yates_grundy", "poisson",
    "successive", "priority", "uniform" and "hansen_hurwitz" are unbiased."""

    @property
    def standard_error(self) -> np.float64 | NDArray[np.float64]:
        return np.sqrt(self.variance)

    @property
    def value(self) -> np.float64 | NDArray[np.float64]:
        return self.total

    def interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """The low and the high end of the normal confidence interval."""
        quantile = -NormalDist().inv_cdf((1 - checks.level("interval", level)) / 2)
        reach = quantile * self.standard_error
        return self.total - reach, self.total + reach


def horvitz_thompson(
    values: ArrayLike,
    sample: Sample | ArrayLike | None = None,
    *,
    probability: ArrayLike | None = None,
    design: str | None = None,
    joint: ArrayLike | None = None,
    strata: Any = None,
) -> Estimate:
    """The total of y and its variance, by the formulas that suit the sample's design.

    Samples lie along the axis that they were drawn along, and the other axes broadcast. Padding is
    passed over. Where `values` and the weights both have labels, they are paired by those.

    Args:
        values: `y[sample.index]`.
        sample: A `Sample` of any design but topk and first, which give no estimate. Or a frame
            of whole rows from `ksubset.dask` or the command. Totals and variances add over strata.
        probability: In place of `sample`, by position or by name: its probabilities, along the
            last axis. They need `design` or `joint`.
        design: What drew those probabilities.
        strata: Their items' strata, if they were drawn with any.
        joint: `joint_probabilities(w, k, items=sample.index)`, for the Sen-Yates-Grundy estimate.
            That is unbiased if every pair can be drawn together, as with conditional_poisson.
    """
    chosen = estimator("horvitz_thompson", sample, probability, design, joint, strata)
    return _estimate(chosen, *_paired(chosen, values, sample, joint))


def hansen_hurwitz(
    values: ArrayLike, sample: Sample | ArrayLike | None = None, *, probability: Any = None
) -> Estimate:
    """The total of y, from draws with replacement: the mean of y / probability, repeats included.

    The arguments are as for `horvitz_thompson`. The variance estimate is unbiased.
    """
    chosen = estimator("hansen_hurwitz", sample, probability, None, None)
    return _estimate(chosen, *_paired(chosen, values, sample, None))


def estimate_mean(
    values: ArrayLike,
    sample: Sample | ArrayLike,
    *,
    design: str | None = None,
    joint: ArrayLike | None = None,
    strata: Any = None,
) -> Estimate:
    """The mean of y over all items: its total over their estimated count. See `estimate_ratio`."""
    chosen = estimator("estimate_mean", sample, None, design, joint, strata)
    y, p, pairs = _paired(chosen, values, sample, joint)
    return _ratio(chosen, y, np.ones_like(y), p, pairs)


def estimate_ratio(
    top: ArrayLike,
    bottom: ArrayLike,
    sample: Sample | ArrayLike,
    *,
    design: str | None = None,
    joint: ArrayLike | None = None,
    strata: Any = None,
) -> Estimate:
    """The total of `top` over that of `bottom`, with the linearised variance.

    The arguments are as for `horvitz_thompson`. For the mean within a group, let `bottom` be 1 in
    the group and 0 elsewhere, and multiply `top` by it.
    """
    function = "estimate_ratio"
    chosen = estimator(function, sample, None, design, joint, strata)
    y, p, pairs = _paired(chosen, top, sample, joint)
    x, like = arrays.floats(function, "bottom", bottom), bottom
    own, wanted = labels.of(bottom, x.ndim), labels.of(top, y.ndim)
    if x.ndim == y.ndim and any(
        a is not None and b is not None for a, b in zip(own, wanted, strict=True)
    ):
        labels.check_dims(function, ("bottom", "top"), labels.dims(bottom), labels.dims(top))
        for axis, pair in enumerate(zip(own, wanted, strict=True)):
            x = labels.paired(function, ("bottom", "top"), x, axis, *pair)
        like = top
    return _ratio(chosen, y, _paired(chosen, x, sample, None, like)[0], p, pairs)


def _ratio(chosen: Estimator, y: Any, x: Any, p: Any, pairs: Any) -> Estimate:
    top, bottom = (_estimate(chosen, values, p, pairs).total for values in (y, x))
    with np.errstate(all="ignore"):
        ratio = top / bottom
        residual = (y - np.expand_dims(ratio, chosen.axis) * x) / np.expand_dims(
            bottom, chosen.axis
        )
    # One item's residual is 0, which shows nothing of the spread.
    used = ((y != 0) | (x != 0)) & (p != 0)
    alone = (used.sum(chosen.axis) == 1) & (used & (p < 1)).any(chosen.axis)
    variance = np.where(alone, np.nan, _estimate(chosen, residual, p, pairs).variance)
    return Estimate(ratio, variance[()], chosen.method)


def _estimate(chosen: Estimator, y: Any, p: Any, pairs: Any) -> Estimate:
    chosen.check_shapes(y, p, pairs)
    function, strata = chosen.function, chosen.strata
    if strata is not None:
        strata = columns.beside(
            function, "strata", strata, "the sample", chosen.probability, len(p)
        )
        strata = columns.stratum_numbers(function, strata)
    y, p = (np.moveaxis(array, chosen.axis, -1) for array in np.broadcast_arrays(y, p))
    if pairs is not None:
        pairs = np.broadcast_to(pairs, (*y.shape, y.shape[-1]))
    out = np.empty((*y.shape[:-1], 2))
    _native.sampling.estimate(1, out, y, p, pairs, strata, function, chosen.method)
    return Estimate(out[..., 0][()], out[..., 1][()], chosen.method)


def _paired(
    chosen: Estimator, values: Any, sample: object, joint: Any, like: Any = None
) -> tuple[Any, ...]:
    """The values, probabilities and joint probabilities, in the sample's order. If `like` is given,
    the values have its labels."""
    function, probability, along, method, _ = chosen
    y, values = arrays.floats(function, "values", values), values if like is None else like
    p = arrays.floats(function, "probability", probability)
    pairs = None if joint is None else arrays.floats(function, "joint", joint)
    own, wanted = labels.of(values, y.ndim), labels.of(probability, p.ndim)
    lead, dims = "probability", labels.dims(probability)
    # Only draws with replacement can repeat an item, whose probability then repeats too.
    items: Any = p if method == "hansen_hurwitz" else None
    if isinstance(sample, Sample):
        lead, dims, items = "the sample", sample._dims, sample.index
        wanted = sample._axis_labels or wanted
        if sample._ids is not None and own and own[-1] is not None:
            wanted = [labels.index_of(sample._ids)]
        elif sample.labels is None and own:
            labels.refuse_reordered(function, own[-1], sample.index)
    labels.check_dims(function, ("values", lead), labels.dims(values), dims)
    items, shared = items if p.ndim == 1 else None, min(y.ndim, p.ndim)
    for axis in range(-shared, 0):
        y = labels.paired(function, ("values", lead), y, axis, own[axis], wanted[axis], items)
    if pairs is not None and pairs.ndim >= 2 and shared >= -along:
        if wanted[along] is None:
            lead, wanted = "values", own
        for axis, named in enumerate(labels.of(joint, pairs.ndim)[-2:], -2):
            pairs = labels.paired(function, ("joint", lead), pairs, axis, named, wanted[along])
    return y, p, pairs
