"""Samples of tensors, and their probabilities. No shape depends on the data."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from ksubset import _native
from ksubset._core import checks
from ksubset._sampling import options, vector
from ksubset._sampling.drawn import SampleTuple
from ksubset.torch._core import tensors
from ksubset.torch._core.internals import are_plain, register_record
from ksubset.torch._core.operator import launch
from ksubset.torch._core.random import Seed, draw_state
from ksubset.torch._esp.polynomials import subset_sizes
from ksubset.torch._sampling import operators
from ksubset.torch._sampling.vector import draw_vector


class Sample(SampleTuple[Tensor, Tensor]):
    """The drawn items. It unpacks as `index, probability, scale`, and knows its `design`.

    `(scale * y[index]).sum()` estimates `y.sum()`. None has a gradient. A row that is shorter than
    the tensors ends in index -1, probability 0 and scale 0.
    """


register_record(Sample, "ksubset.torch.Sample", [*Sample._fields, "stratum"], ["design", "axis"])


def sample(
    w: Tensor,
    k: int | None = None,
    *,
    design: str = "systematic",
    seed: Seed = None,
    ratio: float | None = None,
    share: float | None = None,
    min_k: int = 1,
    counts: Tensor | int | Mapping[int, int] | None = None,
    strata: Tensor | None = None,
    ids: Tensor | None = None,
    epsilon: float = 0.0,
    scaled: bool = True,
    lenient: bool = False,
    dim: int = -1,
) -> Sample:
    """`ksubset.sample` for tensors, which draws the same items from the same integer seed.

    `seed` may also be a `torch.Generator`; None is torch's own, which `manual_seed` sets. Rows are
    padded to a length that the data cannot change: with `share` or `counts` to k, or to n if k is
    left out, and for poisson to a bound somewhat above k. On CUDA, weights that would be an error
    make their row's probabilities NaN. `strata` and `ids` hold integers, and are drawn by on the
    CPU, so on CUDA they synchronise.
    """
    (w, dim), size = tensors.rows("sample", "w", w, dim), (k, ratio, share, min_k, counts)
    if strata is not None or ids is not None:
        given = strata is not None, ids is not None
        chosen = vector.checked(w.shape, size, *given, design, epsilon, scaled, lenient)
        state = draw_state(w.device, seed, "sample")
        index, probability, scale, stratum = draw_vector(state, w, strata, ids, counts, chosen)
        return Sample(index, probability, scale, design, dim, stratum)
    chosen, rule = options.checked("sample", w.shape[dim], size, design, epsilon, scaled, lenient)
    each = None if rule is None else operators.adaptive_count(w.detach(), *rule, dim)
    if counts is not None:
        each = tensors.indices("sample", "counts", counts, ("w", w))
        checks.one_for_each_row("sample", "counts", each.shape, checks.resized(w.shape, dim))
    if each is not None and k is not None:
        each = each.clamp(max=chosen.k)
    state = draw_state(w.device, seed, "sample")
    index, probability, scale = operators.sample(state, w.detach(), each, *chosen, dim)
    return Sample(index, probability, scale, design, dim)


def sample_logits(x: Tensor, k: int | Tensor, *, seed: Seed = None, dim: int = -1) -> Sample:
    """Draws a subset of k from each row, with chance in proportion to the product of its exp(x).

    `probability` is `marginals(x, k)` at the drawn items. -inf masks an item, and a row with fewer
    than k others takes them all. k may be a tensor with one for each row; the sample is then padded
    to the row length.
    """
    x, dim = tensors.rows("sample_logits", "x", x, dim)
    size = subset_sizes("sample_logits", x, k, dim)
    state = draw_state(x.device, seed, "sample_logits")
    index, probability, scale = operators.sample_logits(state, x.detach(), *size, dim)
    return Sample(index, probability, scale, "conditional_poisson", dim)


def sample_mask(x: Tensor, k: int | Tensor, *, seed: Seed = None, dim: int = -1) -> Tensor:
    """The subset of `sample_logits` as k ones among zeros, with a straight-through gradient.

    The gradient is that of `marginals(x, k)`, which is this mask's mean, so it is exact on average
    for a loss that is linear in the mask. Differentiable once.
    """
    x, dim = tensors.rows("sample_mask", "x", x, dim)
    size, state = subset_sizes("sample_mask", x, k, dim), draw_state(x.device, seed, "sample_mask")
    return operators.sample_mask(state, x.to(tensors.result_dtype(x)), *size, dim)  # type: ignore[no-any-return]


class Sampler:
    """`sample` for one vector of weights. Later changes to `w` have no effect.

    On the CPU the set-up is done once. On CUDA and under a tracer each `draw` does it again, and
    gives the same result.
    """

    def __init__(
        self,
        w: Tensor,
        k: int | None = None,
        *,
        design: str = "systematic",
        ratio: float | None = None,
        share: float | None = None,
        min_k: int = 1,
        epsilon: float = 0.0,
        scaled: bool = True,
        lenient: bool = False,
    ) -> None:
        """With `share`, this waits for a GPU once, so that draws need no padding."""
        w, size = tensors.floats("Sampler", "w", w).detach().clone(), (k, ratio, share, min_k, None)
        n = checks.vector_length("Sampler", "w", w.shape)
        (k, *rest), rule = options.checked("Sampler", n, size, design, epsilon, scaled, lenient)
        if rule is not None:
            k = min(k, int(operators.adaptive_count(w, *rule, -1)))
        width = _native.sampling.width(design, n, k)
        self.__setstate__({"_w": w, "_k": k, "_width": width, "_options": tuple(rest)})

    def draw(self, samples: int | None = None, *, seed: Seed = None) -> Sample:
        """One sample, or a row for each of `samples` independent ones."""
        rows = () if samples is None else (checks.count("Sampler.draw", "samples", samples),)
        state = draw_state(self._w.device, seed, "Sampler.draw")
        if are_plain((state,)) and self._prepared is not None:
            index, probability, scale = operators.empty_sample(self._w, (*rows, self._width))
            launch(_native.sampling.draw, (index, probability, scale, state, self._prepared))
        else:
            inputs = state, self._w.expand(*rows, -1), None, self._k
            index, probability, scale = operators.sample(*inputs, *self._options, -1)
        return Sample(index, probability, scale, self._options[0])

    def __getstate__(self) -> dict[str, Any]:
        """A DataLoader may pickle its dataset for each worker."""
        return {**vars(self), "_prepared": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._w, self._k, self._width = state["_w"], state["_k"], state["_width"]
        self._options, self._prepared = state["_options"], None
        if self._w.is_cpu and are_plain((self._w,)):
            self._prepared = launch(_native.sampling.prepare, (self._w, self._k, *self._options))


def adaptive_count(w: Tensor, share: float, *, min_k: int = 1, dim: int = -1) -> Tensor:
    """For each row, the smallest k >= min_k whose largest weights hold `share` of the total."""
    function = "adaptive_count"
    w, dim = tensors.rows(function, "w", w, dim)
    rule = checks.fraction(function, "share", share), checks.count(function, "min_k", min_k), False
    return operators.adaptive_count(w.detach(), *rule, dim)  # type: ignore[no-any-return]


def inclusion_probabilities(w: Tensor, k: int, *, epsilon: float = 0.0, dim: int = -1) -> Tensor:
    """`ksubset.inclusion_probabilities` for tensors: min(1, c * p) with sum k. Differentiable."""
    function = "inclusion_probabilities"
    w, dim = tensors.rows(function, "w", w, dim)
    rule = checks.degree(function, k, w.shape[dim]), checks.fraction(function, "epsilon", epsilon)
    return operators.inclusion_probabilities(w, *rule, dim)  # type: ignore[no-any-return]


def joint_probabilities(
    w: Tensor,
    k: int,
    *,
    design: str = "conditional_poisson",
    epsilon: float = 0.0,
    items: Tensor | None = None,
) -> Tensor:
    """As `ksubset.joint_probabilities`. It is worked out on the CPU, so on CUDA it synchronises."""
    function = "joint_probabilities"
    w = tensors.floats(function, "w", w).detach()
    k = options.checked_k(function, k, design, checks.vector_length(function, "w", w.shape))
    epsilon = checks.fraction(function, "epsilon", epsilon)
    if items is not None:
        items = tensors.indices(function, "items", items, ("w", w))
        checks.vector_length(function, "items", items.shape)
    return operators.joint_probabilities(w, items, k, design, epsilon)  # type: ignore[no-any-return]
