"""Samples of NumPy arrays, and their probabilities."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ksubset import _native
from ksubset._core import arrays, checks, labels, seeds
from ksubset._core.arrays import FloatArray, IndexArray
from ksubset._core.seeds import Seed
from ksubset._esp.polynomials import subset_sizes
from ksubset._sampling import columns, options, vector
from ksubset._sampling.drawn import SampleTuple


class Sample(SampleTuple[IndexArray, FloatArray]):
    """The drawn items. It unpacks as `index, probability, scale`, and knows its `design`.

    `(scale * y[index]).sum()` estimates `y.sum()`. A row that is shorter than the longest ends in
    index -1, probability 0 and scale 0.
    """

    _axis_labels: list[Any] | None = None
    _dims: tuple[Any, ...] = ()
    _ids: Any = None

    @property
    def labels(self) -> Any:
        """The drawn items' labels, if it is from one vector that has some, or a reservoir's
        ids; otherwise None."""
        return self._ids if self._axis_labels is None else self._axis_labels[self.axis]


def sample(
    w: ArrayLike,
    k: int | None = None,
    *,
    design: str = "systematic",
    seed: Seed = None,
    ratio: float | None = None,
    share: float | None = None,
    min_k: int = 1,
    counts: ArrayLike | Mapping[Any, int] | None = None,
    strata: Any = None,
    ids: Any = None,
    epsilon: float = 0.0,
    scaled: bool = True,
    lenient: bool = False,
    axis: int = -1,
    threads: int = 1,
) -> Sample:
    """Draws from each row of weights along `axis`, with known probabilities.

    Args:
        k: How many items. With `share` or `counts` it is the most, and may be left out.
        design: systematic, pivotal, conditional_poisson, poisson, successive, priority,
            multinomial, uniform, uniform_replace, topk or first.
        seed: An integer gives the same sample each time, at any count of `threads`. A
            `numpy.random.Generator` is advanced. None takes a seed from the system.
        ratio: In place of k, this fraction of the items, rounded down but at least `min_k`.
        share: In place of k, as many items as it takes of a row's largest weights to hold this
            share of its total, but at least `min_k`.
        counts: In place of k, a count for each row. With `strata`, one count for all strata, or a
            mapping from label to count.
        strata: A label for each item of a vector. Each stratum is drawn from apart. k is the total,
            shared in proportion to their weights, with at least 2 for each where it has them.
        ids: For priority: distinct integers or strings, which key the items' random numbers in
            place of their positions. The same items are then drawn in any order.
        epsilon: The share of the chances that is spread evenly, so that zeros can be drawn.
        scaled: If False, every drawn item has scale 1.
        lenient: If True, no weights are an error: a row of zeros is uniform, zeros fill a row with
            too few positive weights, and a negative or non-finite weight makes its row's
            probabilities NaN.
    """
    array, axis = arrays.rows("sample", "w", w, axis)
    n, size, each = array.shape[axis], (k, ratio, share, min_k, counts), None
    if strata is not None or ids is not None:
        given = strata is not None, ids is not None
        chosen = vector.checked(array.shape, size, *given, design, epsilon, scaled, lenient)
        strata, ids = (
            None if column is None else columns.beside("sample", name, column, "w", w, n)
            for name, column in (("strata", strata), ("ids", ids))
        )
        context = checks.threads("sample", threads), seeds.state("sample", seed)
        index, probability, scale = vector.draw(*context, array, strata, ids, counts, *chosen)
        stratum = None if strata is None else columns.values_at(strata, index)
        return _labelled(Sample(index, probability, scale, design, axis, stratum), w)
    chosen, rule = options.checked("sample", n, size, design, epsilon, scaled, lenient)
    threads, most = checks.threads("sample", threads), chosen.k
    if rule is not None:
        each = _counts_for_share(threads, array, rule, axis)
    elif counts is not None:
        each = labels.by_row("sample", ("counts", "w"), counts, w, axis)
        checks.one_for_each_row("sample", "counts", each.shape, checks.resized(array.shape, axis))
    if each is not None:
        each = each.reshape(-1) if k is None else np.minimum(each.reshape(-1), most)
        most = int(each.max(initial=0))
        if not options.DESIGNS[design]["with_replacement"]:
            most = min(most, n)  # The kernel names the row whose count is above it.
        checks.count("sample", "the largest of counts", most)
    shape = checks.resized(array.shape, axis, _native.sampling.width(design, n, most))
    inputs = seeds.state("sample", seed), array, each, most, *chosen[1:], axis
    drawn = _draw(_native.sampling.sample, threads, shape, array.dtype, axis, *inputs)
    return _labelled(Sample(*drawn, design, axis), w)


def sample_logits(
    x: ArrayLike, k: ArrayLike, *, seed: Seed = None, axis: int = -1, threads: int = 1
) -> Sample:
    """Draws a subset of k from each row, with chance in proportion to the product of its exp(x).

    `probability` is `marginals(x, k)` at the drawn items. -inf masks an item. k may be an array
    with one for each row. A row with fewer than k finite logits takes them all, and is padded.
    """
    function = "sample_logits"
    array, axis = arrays.rows(function, "x", x, axis)
    each, most = subset_sizes(function, k, x if hasattr(x, "shape") else array, axis)
    shape, threads = checks.resized(array.shape, axis, most), checks.threads(function, threads)
    inputs = seeds.state(function, seed), array, each, most, axis
    drawn = _draw(_native.sampling.sample_logits, threads, shape, array.dtype, axis, *inputs)
    return _labelled(Sample(*drawn, "conditional_poisson", axis), x)


class Sampler:
    """`sample` for one vector of weights, with the set-up done once.

    That saves most for conditional_poisson, whose set-up is a fit. Later changes to `w` have no
    effect. Several threads may draw at once.
    """

    def __init__(
        self,
        w: ArrayLike,
        k: int | None = None,
        *,
        design: str = "systematic",
        ratio: float | None = None,
        share: float | None = None,
        min_k: int = 1,
        epsilon: float = 0.0,
        scaled: bool = True,
        lenient: bool = False,
        threads: int = 1,
    ) -> None:
        row, size = arrays.floats("Sampler", "w", w), (k, ratio, share, min_k, None)
        n = checks.vector_length("Sampler", "w", row.shape)
        (k, _, *rest), rule = options.checked("Sampler", n, size, design, epsilon, scaled, lenient)
        threads = checks.threads("Sampler", threads)
        if rule is not None:
            k = min(k, int(_counts_for_share(threads, row, rule, -1)))
        named = [axis for axis in labels.of(w, 1) if axis is not None]
        self.__setstate__((row.copy(), (design, k, *rest), threads, *named))

    def draw(self, samples: int | None = None, *, seed: Seed = None) -> Sample:
        """One sample, or a row for each of `samples` independent ones."""
        rows = () if samples is None else (checks.count("Sampler.draw", "samples", samples),)
        row, (design, k, *_), threads, *named = self._recipe
        shape = *rows, _native.sampling.width(design, len(row), k)
        inputs = seeds.state("Sampler.draw", seed), self._prepared
        drawn = Sample(
            *_draw(_native.sampling.draw, threads, shape, row.dtype, -1, *inputs), design
        )
        if named and samples is None:
            drawn._axis_labels = [named[0].take(drawn.index)]
        return drawn

    def __getstate__(self) -> tuple[Any, ...]:
        """The weights, the options, the threads and any labels, to do the set-up again."""
        return self._recipe

    def __setstate__(self, recipe: tuple[Any, ...]) -> None:
        self._recipe = row, (design, k, *rest), threads, *_ = recipe
        self._prepared = _native.sampling.prepare(threads, row, k, design, *rest)


def adaptive_count(
    w: ArrayLike, share: float, *, min_k: int = 1, axis: int = -1, threads: int = 1
) -> IndexArray | np.int64:
    """For each row, the smallest k >= min_k whose largest weights hold `share` of the total."""
    function = "adaptive_count"
    array, axis = arrays.rows(function, "w", w, axis)
    rule = checks.fraction(function, "share", share), checks.count(function, "min_k", min_k), False
    return _counts_for_share(checks.threads(function, threads), array, rule, axis)[()]


def _counts_for_share(threads: int, w: FloatArray, rule: Any, axis: int) -> IndexArray:
    counts = np.empty(checks.resized(w.shape, axis), np.int64)
    _native.sampling.adaptive_count(threads, counts, w, *rule, axis)
    return counts


def inclusion_probabilities(
    w: ArrayLike, k: int, *, epsilon: float = 0.0, axis: int = -1, threads: int = 1
) -> FloatArray:
    """min(1, c * p), with c such that they sum to k along `axis`.

    p is (1 - epsilon) * w / sum(w) + epsilon / n. These are the chances with which the designs
    poisson, systematic, pivotal and conditional_poisson draw each item.
    """
    function = "inclusion_probabilities"
    array, axis = arrays.rows(function, "w", w, axis)
    k, threads = checks.degree(function, k, array.shape[axis]), checks.threads(function, threads)
    epsilon = checks.fraction(function, "epsilon", epsilon)
    out = np.empty(array.shape, arrays.wide(array.dtype))
    _native.sampling.inclusion_probabilities(threads, out, array, k, epsilon, axis)
    return out


def joint_probabilities(
    w: ArrayLike,
    k: int,
    *,
    design: str = "conditional_poisson",
    epsilon: float = 0.0,
    items: ArrayLike | None = None,
    threads: int = 1,
) -> FloatArray:
    """The chance that items i and j are both drawn from the vector `w`, with pi on the diagonal.

    It is n x n, or among `items`, such as a sample's `index` or `labels`. The designs with
    replacement, successive and priority have none.
    """
    function = "joint_probabilities"
    row = arrays.floats(function, "w", w)
    side = checks.vector_length(function, "w", row.shape)
    k, threads = options.checked_k(function, k, design, side), checks.threads(function, threads)
    epsilon = checks.fraction(function, "epsilon", epsilon)
    if items is not None:
        positions = labels.positions(function, items, labels.of(w, 1)[0])
        items = arrays.indices(function, "items", positions)
        side = checks.vector_length(function, "items", items.shape)
    out = np.empty((side, side), arrays.wide(row.dtype))
    _native.sampling.joint_probabilities(threads, out, row, items, k, design, epsilon)
    return out


def _draw(
    kernel: Callable[..., int], threads: int, shape: Any, dtype: Any, axis: int, *inputs: Any
) -> tuple[IndexArray, FloatArray, FloatArray]:
    """What `kernel` writes, cut to the longest sample, whose length it returns."""
    parts = [np.empty(shape, kind) for kind in (np.int64, arrays.wide(dtype), arrays.wide(dtype))]
    longest = kernel(threads, *parts, *inputs)
    if longest < shape[axis] and parts[0].size > 0:
        parts = [np.split(part, [longest], axis)[0].copy() for part in parts]
    return parts[0], parts[1], parts[2]


def _labelled(drawn: Sample, w: ArrayLike) -> Sample:
    """With the labels that `w` has for its rows and, if it is one row, for the drawn items."""
    named, axis = labels.of(w, drawn.index.ndim), drawn.axis
    if any(along is not None for along in named):
        named[axis] = named[axis].take(drawn.index) if len(named) == 1 else None
        drawn._axis_labels = named
    drawn._dims = labels.dims(w)
    return drawn
