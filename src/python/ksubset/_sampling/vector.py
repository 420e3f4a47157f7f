"""One sample from a vector with strata or ids, for NumPy and torch."""

from typing import Any

from ksubset import _native
from ksubset._core import arrays, checks
from ksubset._core.arrays import FloatArray
from ksubset._sampling import columns, options


def checked(shape: Any, size: tuple[Any, ...], stratified: bool, has_ids: bool, *rest: Any) -> Any:
    """`options.checked`, where the counts are the strata's."""
    (k, ratio, share, min_k, counts), (design, *_, lenient) = size, rest
    n = checks.vector_length("sample", "w, with strata or ids,", shape)
    if has_ids and not options.DESIGNS[options.checked_design("sample", design)]["keyed"]:
        raise ValueError(f"sample: ids are for the design 'priority', but design is {design!r}")
    if share is not None or lenient:
        raise ValueError("sample: share and lenient go with neither strata nor ids")
    if counts is not None and (not stratified or k is not None or ratio is not None):
        raise ValueError("sample: here counts are the strata's, and go with neither k nor ratio")
    size = 0 if counts is not None else k, ratio, None, min_k, None
    return options.checked("sample", n, size, *rest)[0]


def draw(
    threads: int, state: Any, w: FloatArray, strata: Any, ids: Any, counts: Any, *chosen: Any
) -> tuple[Any, ...]:
    """The index, probability and scale. `strata` and `ids` are from `as_column`, or None."""
    (k, design, epsilon, scaled, _), numbers, groups = chosen, None, None
    if ids is not None:
        columns.check_distinct("sample", numbers := columns.id_numbers("sample", ids), ids)
    if strata is not None:
        groups = columns.strata_of("sample", strata)
        counts = None if counts is None else columns.counts_of("sample", counts, strata, groups)
    words = (word % 2**64 for word in state.tolist())
    inputs = w, numbers, groups, counts, k, design, epsilon, scaled
    index, *reals, _ = _native.sampling.sample_items(threads, *words, *inputs)
    if strata is None:
        check_enough(k, len(index), len(w))
    return index, *(x.astype(arrays.wide(w.dtype), copy=False) for x in reals)


def check_enough(k: int, drawn: int, n: int) -> None:
    if drawn < k:
        raise ValueError(f"sample: k is {k}, but only {drawn} of the {n} weights are positive")
