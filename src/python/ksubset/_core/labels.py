"""Pairs two inputs by their labels, where both have them, as pandas and xarray objects do.

Labels are pandas indexes. pandas is loaded already if there are any, so it is never imported here.
"""

import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ksubset._core import arrays

Labels: TypeAlias = Any
"""A pandas index, or None for an axis that has none."""
Names: TypeAlias = tuple[str, str]  # of two inputs
Dims: TypeAlias = tuple[Any, ...]  # the names of the axes, which xarray has


def of(value: Any, ndim: int) -> list[Labels]:
    """The labels of each of the `ndim` axes of `value`."""
    if hasattr(value, "iloc"):
        return list(value.axes)
    if hasattr(value, "indexes"):
        return [value.indexes.get(dim) for dim in value.dims]
    return [None] * ndim


def index_of(items: Any) -> Labels:
    """To be called only where another input has labels."""
    return sys.modules["pandas"].Index(items)


def dims(value: Any) -> Dims:
    return tuple(value.dims) if hasattr(value, "indexes") else ()


def check_dims(function: str, names: Names, own: Dims, wanted: Dims) -> None:
    """Axes pair by position from the end, so those of one name must stand in one place."""
    for at, dim in enumerate(own, -len(own)):
        if dim in wanted and (other := wanted.index(dim) - len(wanted)) != at:
            raise ValueError(
                f"{function}: the dimension {dim!r} is axis {at} of {names[0]}, but axis {other} "
                f"of {names[1]}; transpose {names[0]}"
            )


def positions(function: str, items: Any, labels: Labels) -> Any:
    """`items` as positions in w, which has `labels`. Only a pandas index holds labels."""
    if labels is None or not hasattr(items, "get_indexer"):
        return items
    among = labels.isin(items)
    found = np.flatnonzero(among)
    return paired(function, ("w", "items"), found, 0, labels[among], items, np.zeros(len(items)))


def refuse_reordered(function: str, labels: Labels, index: NDArray[np.int64]) -> None:
    """For values with `labels`, and a sample with none. They may be its positions, or by chance."""
    if labels is None or labels.dtype.kind not in "iu" or labels.is_monotonic_increasing:
        return
    if np.array_equal(np.sort(labels), index):
        at = np.flatnonzero(labels != index)[0]
        raise ValueError(
            f"{function}: the labels of values are the sample's index in another order, with "
            f"{labels[at]} in the place of {index[at]}. To pair by them, pass values.sort_index(); "
            "to pair by position, pass a NumPy array"
        )


def by_row(function: str, names: Names, value: Any, lead: Any, axis: int) -> arrays.IndexArray:
    """An integer for each row of `lead` along `axis`, in its order."""
    each = arrays.indices(function, names[0], value)
    rows, wanted = dims(lead), of(lead, -axis)
    del wanted[axis]
    sides = names[0], f"{names[1]}'s rows"
    check_dims(function, sides, dims(value), rows[:axis] + rows[axis:][1:])
    for at, labels in enumerate(of(value, each.ndim), -each.ndim):
        if -at <= len(wanted):
            each = paired(function, names, each, at, labels, wanted[at])
    return each


def paired(
    function: str, names: Names, x: Any, axis: int, own: Labels, wanted: Labels, items: Any = None
) -> Any:
    """`x`, whose `axis` has `own`, in the order of `wanted`. `names` are those of the two.

    Labels that are alike in both pair in order. Otherwise a repeated one is an error, unless it
    makes no difference which is taken: in `own`, if its entries are equal; in `wanted`, if
    `items` shows it to be one item that was drawn again.
    """
    if own is None or wanted is None or own.equals(wanted):
        return x

    def refuse(side: int, among: Labels, at: NDArray[np.bool_], cause: str) -> None:
        if at.any():
            raise ValueError(
                f"{function}: the label {among[at].tolist()[0]!r} of {names[side]} {cause}. Inputs "
                f"that both have labels are paired by them; to pair by position, pass {names[0]} "
                "as a NumPy array"
            )

    repeated = own.duplicated()
    distinct, kept = own[~repeated], np.flatnonzero(~repeated)
    found = distinct.get_indexer(wanted)
    refuse(1, wanted, found < 0, f"is not in {names[0]}")
    used = np.bincount(found, minlength=len(distinct)) > 0
    refuse(0, distinct, ~used, f"is not in {names[1]}")

    entries = np.moveaxis(x, axis, 0)
    first = entries[kept[distinct.get_indexer(own)]]
    differs = (entries != first) & ((entries == entries) | (first == first))
    open_ = "is repeated, which leaves the pairing open"
    refuse(0, own, differs.any(axis=tuple(range(1, x.ndim))), open_)
    items = np.arange(len(wanted)) if items is None else items
    one_of_each = np.empty(len(distinct), items.dtype)
    one_of_each[found] = items
    refuse(1, wanted, one_of_each[found] != items, open_)
    return np.take(x, kept[found], axis)
