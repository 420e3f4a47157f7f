"""Columns of strata and of ids, from NumPy, pandas, polars or Arrow. None of those is imported."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ksubset import _native
from ksubset._core import arrays, checks, labels
from ksubset._core.arrays import IndexArray


def as_column(function: str, name: str, column: Any) -> Any:
    """A library's column stays as it is. A list that is not all numbers keeps its objects."""
    if isinstance(column, np.ma.MaskedArray):
        raise TypeError(f"{function}: {name} is a masked array, whose mask would be lost")
    if isinstance(column, str | bytes):
        raise TypeError(f"{function}: {name} must be the column itself, and not its name")
    if isinstance(column, list | tuple) and not all(type(x) is int for x in column):
        column = np.fromiter(column, object, len(column))
    elif not any(hasattr(column, x) for x in ("factorize", "dictionary_encode", "to_physical")):
        column = np.asarray(column)
    elif str(getattr(column, "type", "")) == "string_view":  # Arrow has few kernels for it.
        column = column.cast("large_string")
    checks.vector_length(function, name, getattr(column, "shape", (0,)))
    return column


def beside(function: str, name: str, column: Any, lead_name: str, lead: Any, length: int) -> Any:
    """`as_column`, in the order of `lead` where both have labels."""
    own, column = labels.of(column, 1)[0], as_column(function, name, column)
    wanted = labels.of(lead, 1)[0]
    if own is not None and wanted is not None and not own.equals(wanted):
        order = labels.paired(function, (name, lead_name), np.arange(len(own)), 0, own, wanted)
        column = column.take(order)
    if len(column) != length:
        raise ValueError(f"{function}: {name} has {len(column)} rows, but {lead_name} has {length}")
    return column


def values_at(column: Any, positions: IndexArray) -> NDArray[Any]:
    found = np.asarray(
        (column.gather if hasattr(column, "to_physical") else column.take)(positions)
    )
    return found if found.ndim == 1 else np.fromiter(map(tuple, found.tolist()), object, len(found))


def _refuse_missing(function: str, name: str, missing: Any) -> None:
    for row in np.flatnonzero(missing)[:1]:
        raise ValueError(f"{function}: {name}[{row}] is missing")


def _codes(function: str, name: str, column: Any) -> NDArray[Any]:
    """Integers that are equal where the labels are. A column of integers is its own."""
    if hasattr(column, "dictionary_encode"):  # Arrow
        _refuse_missing(function, name, np.asarray(column.is_null(nan_is_null=True)))
        if not str(column.type).startswith(("int", "uint")):
            whole = column.combine_chunks() if hasattr(column, "chunks") else column
            column = whole.dictionary_encode().indices
    elif hasattr(column, "to_physical"):  # polars
        column = column.fill_nan(None) if column.dtype.is_float() else column
        _refuse_missing(function, name, column.is_null().to_numpy() if column.null_count() else ())
        physical = column.to_physical()
        narrow = physical.dtype.is_integer() and "128" not in str(physical.dtype)
        column = physical if narrow else column.rank("dense").to_physical()
    elif hasattr(column, "factorize") and getattr(column.dtype, "char", "O") not in "bhilqBHILQ":
        if hasattr(column, "levels"):  # A MultiIndex has a label's parts side by side.
            _refuse_missing(function, name, (np.array(column.codes) < 0).any(0))
        categorical = column.dtype.name == "category"
        column = getattr(column, "array", column).codes if categorical else column.factorize()[0]
        _refuse_missing(function, name, np.asarray(column) < 0)
    array = np.asarray(column)
    if array.dtype.kind in "biu":
        return np.require(array, requirements="A").view(f"u{array.itemsize}")
    if array.dtype.kind != "O":
        _refuse_missing(function, name, array != array)
        return np.unique(array, return_inverse=True)[1]
    seen: dict[Any, int] = {}
    codes = np.fromiter((seen.setdefault(x, len(seen)) for x in array), np.int64, len(array))
    _refuse_missing(function, name, np.array([*map(arrays.is_missing, seen)], bool)[codes])
    return codes


def strata_of(function: str, column: Any) -> Any:
    """C++'s Strata, of what `as_column` gave."""
    return _native.sampling.Strata(_codes(function, "strata", column))


def stratum_numbers(function: str, column: Any) -> IndexArray:
    return _codes(function, "strata", column).astype(np.int64, copy=False)


def counts_of(function: str, counts: Any, column: Any, strata: Any) -> IndexArray:
    """For each stratum, from one count for all, or from a mapping or a pandas Series."""
    first = strata.first()
    if not isinstance(counts, Mapping) and not hasattr(counts, "iloc"):
        if np.ndim(counts) != 0:
            raise checks.wrong_type(
                function, "counts", counts, "an integer or a mapping, with strata"
            )
        return np.full(len(first), checks.between(function, "counts", counts, 0, 2**31 - 1))
    found, given = values_at(column, first), dict(counts.items())
    if found.dtype.kind == "M":  # Python's and pandas' times do not hash as NumPy's do.
        given = {np.datetime64(key).astype(found.dtype): count for key, count in given.items()}
    each = []
    for label in found if found.dtype.kind == "M" else found.tolist():
        if label not in given:
            raise ValueError(f"{function}: counts has no entry for the stratum {label!r}")
        each.append(checks.between(function, f"counts[{label!r}]", given[label], 0, 2**31 - 1))
    return np.array(each, np.int64)


def id_numbers(function: str, column: Any) -> IndexArray:
    """The bits of integers, and the hashes of text, of what `as_column` gave."""
    array = np.asarray(column)
    if array.dtype.kind in "iu" or array.size == 0:
        return np.require(
            array.view(np.int64) if array.dtype == np.uint64 else array, np.int64, "A"
        )
    if array.dtype.kind == "f":
        _refuse_missing(function, "ids", array != array)
        inexact = (array != np.floor(array)) | (abs(array) > 2.0 ** np.finfo(array.dtype).nmant)
        for row in np.flatnonzero(inexact)[:1]:
            raise ValueError(
                f"{function}: ids[{row}] is {array[row]}, but must be an exact integer"
            )
        return array.astype(np.int64)
    if array.dtype.kind not in "OUT":
        raise checks.wrong_dtype(function, "ids", array.dtype, "must hold integers or text")
    items = array.tolist()
    if len(numbers := _native.sampling.text_ids(items)) < len(items):
        whole = (isinstance(x, int | np.integer | Decimal) and x % 1 == 0 for x in items)
        items = [str(int(x)) if own else x for x, own in zip(items, whole, strict=True)]
        numbers = _native.sampling.text_ids(items)
    if (row := len(numbers)) < len(items):
        if arrays.is_missing(items[row]):
            raise ValueError(f"{function}: ids[{row}] is missing")
        raise checks.wrong_type(function, f"ids[{row}]", items[row], "an integer or text")
    return numbers  # type: ignore[no-any-return]


def check_distinct(function: str, numbers: IndexArray, column: Any) -> None:
    if not (numbers[1:] > numbers[:-1]).all():
        ordered = np.sort(numbers)
        for number in ordered[1:][ordered[1:] == ordered[:-1]][:1]:
            shown = values_at(column, np.flatnonzero(numbers == number)[:1]).tolist()[0]
            cause = "is repeated, which would tie its items' fates"
            raise ValueError(f"{function}: the id {shown!r} {cause}")
