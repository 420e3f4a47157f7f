"""A weighted sample of a Dask DataFrame, the same at any partitioning."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

try:
    import dask.bag
    import dask.dataframe
    import pandas as pd
    from dask.base import compute
    from dask.delayed import delayed
except ImportError as error:
    raise ImportError(
        f"ksubset.dask needs Dask and pyarrow: pip install 'ksubset[dask]' ({error})"
    ) from None

from ksubset import _native
from ksubset._core import arrays, checks, seeds
from ksubset._sampling import columns, vector

__all__ = ["sample"]
_ADDED = "probability", "scale"


def sample(
    frame: Any,
    k: int | None = None,
    *,
    weights: Hashable,
    ids: Hashable | None = None,
    strata: Hashable | None = None,
    counts: int | Mapping[Any, int] | None = None,
    seed: seeds.Seed = None,
) -> "pd.DataFrame":
    """The rows that `ksubset.sample(..., design="priority")` would draw from the whole frame.

    They come whole, in the order of their ids, with the columns `probability` and `scale`. The
    estimators take the result as their sample. It reads the frame once, or with k and `strata`
    twice.

    Args:
        weights, ids, strata: The names of columns. Without `ids`, a row's id is its position, and
            counting the rows takes one more pass unless the frame knows them, as Parquet files do.
        counts: With `strata` and in place of k: one count for all, or a mapping.
    """
    checks.instance("sample", "frame", frame, dask.dataframe.DataFrame, "a Dask DataFrame")
    for name, column in {"weights": weights, "ids": ids, "strata": strata}.items():
        if column is not None or name == "weights":
            checks.instance("sample", name, column, str | int | tuple, "the name of a column")
            if column not in frame.columns:
                raise checks.invalid("sample", name, repr(column), f"one of {[*frame.columns]}")
    for name in (name for name in _ADDED if name in frame.columns):
        raise ValueError(f"sample: the frame has a column {name!r} already; rename it")
    if (k is None) == (counts is None) or (counts is not None and strata is None):
        raise TypeError("sample: give either k, or strata and counts")
    k = checks.between("sample", "k", 0 if k is None else k, 0, 2**31 - 2)
    job = _Job(weights, ids, strata, counts, k, seeds.resolve("sample", seed))

    # Dask's last step of optimisation would join partitions, and so change their numbers.
    parts = frame.simplify().to_delayed(optimize_graph=False)
    lengths = [None] * len(parts) if ids is not None else _lengths(frame, parts)
    starts = itertools.accumulate((length or 0 for length in lengths), initial=0)
    places = [_Place(*place) for place in zip(itertools.count(), starts, lengths, strict=False)]
    if strata is not None and counts is None:
        labels, tallies = _reduce(parts, places, job.tally, _merged_tallies)
        shares = _native.sampling.allocate(tallies, k).tolist()
        job = dataclasses.replace(job, counts=dict(zip(labels, shares, strict=True)))
    rows, numbers, seen = _reduce(parts, places, job.highest, job.merged)

    index, probability, scale = job.draw(rows, numbers, 0)
    vector.check_enough(k, len(index), seen)
    order = np.argsort(numbers[index])
    drawn = rows.iloc[index[order]].assign(probability=probability[order], scale=scale[order])
    drawn.attrs.update(design="priority", seed=job.seed, strata=strata)
    return drawn


class _Place(NamedTuple):
    number: int
    start: int
    length: int | None


def _lengths(frame: Any, parts: list[Any]) -> list[Any]:
    """No public call of Dask's gives the lengths that a frame knows without reading it."""
    from dask.dataframe.dask_expr import _expr

    known = _expr.Lengths(frame.expr).simplify()
    if isinstance(known, _expr.Literal) and len(known.operand("value")) == len(parts):
        return [*map(int, known.operand("value"))]
    return [*compute(*map(delayed(len), parts))]


def _reduce(parts: list[Any], places: list[_Place], each: Any, merged: Callable[..., Any]) -> Any:
    """A tree of `merged` over `each(partition, first id)`, of which any may be run again."""
    # As an argument, the job's dataclass would be taken apart for each partition.
    task = delayed(functools.partial(_on_partition, each), pure=False)
    bag = dask.bag.from_delayed(
        [task(part, *place) for part, place in zip(parts, places, strict=True)]
    )
    return bag.reduction(_only, merged, split_every=32).to_delayed(optimize_graph=False).compute()


def _only(items: Iterable[Any]) -> Any:
    return next(iter(items))


def _on_partition(each: Any, rows: Any, number: int, start: int, length: int | None) -> list[Any]:
    try:
        if length not in (None, len(rows)):
            raise ValueError(f"sample: it has {len(rows)} rows, but had {length}; give ids")
        return [each(rows, start)]
    except (TypeError, ValueError) as error:
        cause = str(error).removeprefix("sample: ")
        raise type(error)(f"sample: in partition {number}, {cause}") from None


@dataclasses.dataclass(frozen=True)
class _Job:
    """Any part of the frame is summed up by its k + 1 highest priorities, in each stratum."""

    weights: Any
    ids: Any
    strata: Any
    counts: Any
    k: int
    seed: int

    def _columns(self, rows: Any) -> tuple[Any, Any]:
        w = arrays.floats("sample", "weights", rows[self.weights])
        return w, None if self.strata is None else columns.strata_of("sample", rows[self.strata])

    def _ids(self, rows: Any, start: int) -> Any:
        return start if self.ids is None else columns.id_numbers("sample", rows[self.ids])

    def tally(self, rows: Any, start: int) -> tuple[Any, bytes]:
        w, groups = self._columns(rows)
        labels = rows[self.strata].iloc[groups.first()]
        return labels, _native.sampling.tally(w, self._ids(rows, start), groups)

    def draw(self, rows: Any, ids: Any, spare: int) -> Any:
        (w, groups), counts = self._columns(rows), None
        if groups is not None:
            counts = columns.counts_of("sample", self.counts, rows[self.strata], groups) + spare
        inputs = w, ids, groups, counts, 0 if groups else self.k + spare, "priority", 0.0, True
        try:
            return _native.sampling.sample_items(1, self.seed, 0, *inputs)[:3]
        except ValueError as error:
            if "repeated" in str(error):  # This names the id, and not its hash.
                columns.check_distinct("sample", ids, rows[self.ids])
            raise

    def highest(self, rows: Any, start: int) -> tuple[Any, Any, int]:
        """The rows, their ids, and how many they stand for."""
        index = self.draw(rows, ids := self._ids(rows, start), 1)[0]
        return rows.iloc[index], index + start if self.ids is None else ids[index], len(rows)

    def merged(self, parts: Iterable[tuple[Any, Any, int]]) -> tuple[Any, Any, int]:
        frames, numbers, seen = zip(*parts, strict=True)
        rows, ids = _joined(frames), np.concatenate(numbers)
        if self.ids is not None:
            columns.check_distinct("sample", ids, rows[self.ids])
        index = self.draw(rows, ids, 1)[0]
        return rows.iloc[index], ids[index], sum(seen)


def _merged_tallies(parts: Iterable[tuple[Any, bytes]]) -> tuple[Any, bytes]:
    labels, tallies = zip(*parts, strict=True)
    groups = columns.strata_of("sample", every := _joined(labels))
    return every.iloc[groups.first()], _native.sampling.merge_tallies(b"".join(tallies), groups)


def _joined(pieces: Any) -> Any:
    """Dask's own, which unites categories. An empty piece may have other types than the rest."""
    return dask.dataframe.dispatch.concat(
        [x for x in pieces if len(x)] or [pieces[0]], uniform=True
    )
