"""The estimators of sampling/estimate.hpp in torch's own operations.

So they are differentiable, and run on any device with no synchronisation. Sums are in float64.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ksubset import _sample_checks
from ksubset.torch._sample_operators import chance_dtype
from ksubset.torch._sample_tensors import floats
from ksubset.torch._tensors import check_same_device


class Estimate(NamedTuple):
    """As `ksubset.Estimate`, with tensors."""

    total: Tensor
    variance: Tensor
    method: str

    @property
    def standard_error(self) -> Tensor:
        return self.variance.sqrt()


def horvitz_thompson(
    values: Tensor, probability: Tensor, *, design: str | None = None, joint: Tensor | None = None
) -> Estimate:
    """`ksubset.horvitz_thompson` for tensors. A probability outside [0, 1] gives NaN."""
    method = _sample_checks.variance_method(design, joint is not None)
    return _estimate("horvitz_thompson", method, values, probability, joint)


def hansen_hurwitz(values: Tensor, probability: Tensor) -> Estimate:
    """`ksubset.hansen_hurwitz` for tensors. A probability outside [0, 1] gives NaN."""
    return _estimate("hansen_hurwitz", "hansen_hurwitz", values, probability, None)


def _estimate(
    function: str, method: str, values: Tensor, probability: Tensor, joint: Tensor | None
) -> Estimate:
    values = floats(function, "values", values)
    probability = floats(function, "probability", probability)
    check_same_device(function, "probability", probability, "values", values)
    if joint is not None:
        joint = floats(function, "joint", joint)
        check_same_device(function, "joint", joint, "values", values)
    _sample_checks.estimate_shapes(
        function, values.shape, probability.shape, None if joint is None else joint.shape
    )

    # Padding becomes a certain item of value 0, which adds nothing to any sum.
    drawn = probability != 0
    p = probability.double().where(drawn, 1)
    z = values.double().where(drawn, 0) / p.where((p > 0) & (p <= 1), math.nan)
    size, uncertain = drawn.sum(-1), (p != 1).sum(-1)
    total = z.sum(-1)
    if method == "hansen_hurwitz":
        total = total / size.clamp(min=1)
        squares = (z - total.unsqueeze(-1)).where(drawn, 0).square().sum(-1)
        variance = squares / (size * (size - 1)).clamp(min=1)
    elif method in ("poisson", "successive"):
        variance = ((1 - p) * z * z).sum(-1)
    else:
        variance = _deville(z, p) if joint is None else _sen_yates_grundy(z, p, joint.double())

    if method == "uniform":
        variance = variance.where(((p == p[..., :1]) | ~drawn).all(-1), math.nan)
    if method == "successive":
        variance = variance.where((size != 1) | (uncertain == 0), math.inf)
    elif method != "poisson":
        variance = variance.where(uncertain != 1, math.nan).where(uncertain != 0, 0)
    if method != "poisson":
        variance = variance.where(size != 0, math.nan)
    variance = variance.where(total.isfinite(), math.nan)
    dtype = torch.promote_types(chance_dtype(values), chance_dtype(probability))
    return Estimate(total.to(dtype), variance.to(dtype), method)


def _deville(z: Tensor, p: Tensor) -> Tensor:
    c = 1 - p
    slack = c.sum(-1)
    pairs = (c[..., 1:] * c.cumsum(-1)[..., :-1]).sum(-1)
    centre = (c * z).sum(-1) / slack.where(slack != 0, 1)
    squares = (c * (z - centre.unsqueeze(-1)).square()).sum(-1)
    return squares * slack.square() / (2 * pairs).where(pairs != 0, 1)


def _sen_yates_grundy(z: Tensor, p: Tensor, joint: Tensor) -> Tensor:
    counted = ((p != 1).unsqueeze(-1) & (p != 1).unsqueeze(-2)).triu(1)
    both = joint.where((joint > 0) & (joint <= 1), math.nan).where(counted, 1)
    factor = (p.unsqueeze(-1) * p.unsqueeze(-2) / both - 1).where(counted, 0)
    return (factor * (z.unsqueeze(-1) - z.unsqueeze(-2)).square()).sum((-2, -1))
