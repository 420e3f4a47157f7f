"""The estimators of sampling/estimate.hpp in torch's own operations.

So they are differentiable, and run on any device with no synchronisation. Sums are in float64.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ksubset._core import checks
from ksubset._sampling.drawn import Estimator, estimator
from ksubset.torch._core.tensors import check_dense, floats, wide
from ksubset.torch._sampling.sample import Sample


class Estimate(NamedTuple):
    """As `ksubset.Estimate`, with tensors."""

    total: Tensor
    variance: Tensor
    method: str

    @property
    def standard_error(self) -> Tensor:
        return self.variance.sqrt()

    @property
    def value(self) -> Tensor:
        return self.total

    def interval(self, level: float = 0.95) -> tuple[Tensor, Tensor]:
        tail = self.total.new_full((), (1 - checks.level("interval", level)) / 2)
        reach = -torch.special.ndtri(tail) * self.variance.sqrt()
        return self.total - reach, self.total + reach


def horvitz_thompson(
    values: Tensor,
    sample: Sample | Tensor | None = None,
    *,
    probability: Tensor | None = None,
    design: str | None = None,
    joint: Tensor | None = None,
    strata: Tensor | None = None,
) -> Estimate:
    """`ksubset.horvitz_thompson` for tensors. Data that is an error there gives NaN."""
    chosen = estimator("horvitz_thompson", sample, probability, design, joint, strata)
    return _estimate(chosen, values, joint)


def hansen_hurwitz(
    values: Tensor, sample: Sample | Tensor | None = None, *, probability: Tensor | None = None
) -> Estimate:
    """`ksubset.hansen_hurwitz` for tensors. A probability outside [0, 1] gives NaN."""
    return _estimate(estimator("hansen_hurwitz", sample, probability, None, None), values, None)


def estimate_mean(
    values: Tensor,
    sample: Sample | Tensor,
    *,
    design: str | None = None,
    joint: Tensor | None = None,
    strata: Tensor | None = None,
) -> Estimate:
    """`ksubset.estimate_mean` for tensors."""
    chosen = estimator("estimate_mean", sample, None, design, joint, strata)
    values = floats(chosen.function, "values", values)
    return _ratio(chosen, values, torch.ones_like(values), joint)


def estimate_ratio(
    top: Tensor,
    bottom: Tensor,
    sample: Sample | Tensor,
    *,
    design: str | None = None,
    joint: Tensor | None = None,
    strata: Tensor | None = None,
) -> Estimate:
    """`ksubset.estimate_ratio` for tensors."""
    chosen = estimator("estimate_ratio", sample, None, design, joint, strata)
    top = floats(chosen.function, "top", top)
    return _ratio(chosen, top, floats(chosen.function, "bottom", bottom, ("top", top)), joint)


def _ratio(chosen: Estimator, y: Tensor, x: Tensor, joint: Tensor | None) -> Estimate:
    top, bottom = (
        _estimate(chosen, v.double(), joint).total.unsqueeze(chosen.axis) for v in (y, x)
    )
    ratio = top / bottom
    # Padding may hold NaN, which must not reach a gradient.
    y, x = (v.where(chosen.probability != 0, 0) for v in (y, x))
    used = (y != 0) | (x != 0)
    alone = (used.sum(chosen.axis) == 1) & (used & (chosen.probability < 1)).any(chosen.axis)
    variance = _estimate(chosen, (y - ratio * x) / bottom, joint).variance.where(~alone, math.nan)
    dtype = wide(
        torch.promote_types(torch.promote_types(y.dtype, x.dtype), chosen.probability.dtype)
    )
    return Estimate(ratio.squeeze(chosen.axis).to(dtype), variance.to(dtype), chosen.method)


class _Strata:
    """Sums within strata along the last axis. There is a place for as many strata as items."""

    def __init__(self, labels: Tensor | None) -> None:
        self._places = None if labels is None else torch.searchsorted(labels.sort().values, labels)

    def sum(self, x: Tensor) -> Tensor:
        if self._places is None:
            return x.sum(-1, keepdim=True)
        x = x.double()
        return torch.zeros_like(x).index_add(-1, self._places, x)

    def each(self, x: Tensor) -> Tensor:
        """Each item's stratum's."""
        return x if self._places is None else x.index_select(-1, self._places)

    def in_pairs(self, c: Tensor) -> Tensor:
        """The sum of the products in pairs."""
        if self._places is None:  # This form keeps its digits if one c is most of their sum.
            return self.sum(c[..., 1:] * c.cumsum(-1)[..., :-1])
        return self.sum(c * (self.each(self.sum(c)) - c)) / 2

    def first(self, x: Tensor) -> Tensor:
        """For each item, that of one item of its stratum that is no padding."""
        if self._places is None:
            return x[..., :1]
        return self.each(torch.zeros_like(x).scatter_reduce(-1, self._places, x, "amax"))


def _estimate(chosen: Estimator, values: Tensor, joint: Tensor | None) -> Estimate:
    function, probability, dim, method, labels = chosen
    values = floats(function, "values", values)
    probability = floats(function, "probability", probability, ("values", values))
    joint = None if joint is None else floats(function, "joint", joint, ("values", values))
    chosen.check_shapes(values, probability, joint)
    values, probability = values.movedim(dim, -1), probability.movedim(dim, -1)
    if labels is not None:
        check_dense(function, "strata", labels, ("values", values))
        checks.one_for_each_row(function, "strata", labels.shape, probability.shape)
    strata = _Strata(labels if labels is None or labels.is_floating_point() else labels.long())

    # Padding becomes a certain item of value 0, which adds nothing to any sum.
    drawn = probability != 0
    p = probability.double().where(drawn, 1)
    z = values.double().where(drawn, 0) / p.where((p > 0) & (p <= 1), math.nan)
    size, uncertain, total = strata.sum(drawn), strata.sum(p != 1), strata.sum(z)
    variance = independent = strata.sum((1 - p) * z * z)
    if method == "hansen_hurwitz":
        total = total / size.clamp(min=1)
        squares = strata.sum((z - strata.each(total)).where(drawn, 0).square())
        variance = squares / (size * (size - 1)).clamp(min=1)
    elif joint is not None and method != "poisson":
        variance = _sen_yates_grundy(z, p, joint.double()).unsqueeze(-1)
    elif method in ("deville", "uniform"):
        variance = _deville(z, p, strata)

    if method in ("successive", "priority"):
        variance = variance.where((size != 1) | (uncertain == 0), math.inf)
    elif method != "poisson":
        lone: Any = math.nan if labels is None else independent
        variance = variance.where(uncertain != 1, lone).where(uncertain != 0, 0)
    total, variance = total.sum(-1), variance.sum(-1)
    if method == "uniform":
        equal = (p == strata.first(probability.detach().double())) | ~drawn
        variance = variance.where(equal.all(-1), math.nan)
    if method != "poisson":
        variance = variance.where(drawn.any(-1), math.nan)
    variance = variance.where(total.isfinite(), math.nan)
    dtype = wide(torch.promote_types(values.dtype, probability.dtype))
    return Estimate(total.to(dtype), variance.to(dtype), method)


def _deville(z: Tensor, p: Tensor, strata: _Strata) -> Tensor:
    c = 1 - p
    slack, pairs = strata.sum(c), strata.in_pairs(c)
    centre = strata.sum(c * z) / slack.where(slack != 0, 1)
    squares = strata.sum(c * (z - strata.each(centre)).square())
    return squares * slack.square() / (2 * pairs).where(pairs != 0, 1)


def _sen_yates_grundy(z: Tensor, p: Tensor, joint: Tensor) -> Tensor:
    counted = ((p != 1).unsqueeze(-1) & (p != 1).unsqueeze(-2)).triu(1)
    both = joint.where((joint > 0) & (joint <= 1), math.nan).where(counted, 1)
    factor = (p.unsqueeze(-1) * p.unsqueeze(-2) / both - 1).where(counted, 0)
    variance = (factor * (z.unsqueeze(-1) - z.unsqueeze(-2)).square()).sum((-2, -1))

    own = joint.diagonal(0, -2, -1)
    foreign = ((own != 0) & (p != 1) & ((own - p).abs() > 1e-2 * p)).any(-1)
    slack = ((1 - p).unsqueeze(-1) * (1 - p).unsqueeze(-2)).where(counted, 0).sum((-2, -1))
    independent = factor.abs().sum((-2, -1)) < 2e-6 * slack
    return variance.where(~(foreign | independent), math.nan)
