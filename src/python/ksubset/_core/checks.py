"""Checks of plain arguments, for NumPy and torch. Nothing is native, so they can be traced."""

import numbers
import os
from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

AnyPath: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]


def invalid(function: str, name: str, value: object, rule: str) -> ValueError:
    return ValueError(f"{function}: {name} is {value}, but must be {rule}")


def wrong_type(function: str, name: str, value: object, wanted: str) -> TypeError:
    return TypeError(f"{function}: {name} must be {wanted}, not {type(value).__name__}")


def wrong_shape(function: str, name: str, shape: Sequence[int], rule: str) -> ValueError:
    return ValueError(f"{function}: {name} has shape {tuple(shape)}, but {rule}")


def wrong_dtype(function: str, name: str, dtype: object, rule: str) -> TypeError:
    return TypeError(f"{function}: {name} has dtype {dtype}, but {rule}")


def instance(function: str, name: str, value: object, kind: Any, wanted: str) -> None:
    if not isinstance(value, kind):
        raise wrong_type(function, name, value, wanted)


def integer(function: str, name: str, value: Any) -> int:
    if type(value) is int or type(value).__name__ == "SymInt":  # torch's symbolic size
        return value  # type: ignore[no-any-return]
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise wrong_type(function, name, value, "an integer")
    return int(value)


def between(function: str, name: str, value: Any, least: int, most: int, shown: str = "") -> int:
    """An integer. The message has `shown` for `most`, with that in place of any {}."""
    number = value if type(value) is int else integer(function, name, value)
    if number < least or number > most:
        raise invalid(function, name, number, f"from {least} to {(shown or '{}').format(most)}")
    return number


def count(function: str, name: str, value: Any) -> int:
    return between(function, name, value, 0, 2**53, "2**53")


def degree(function: str, value: Any, length: int) -> int:
    """The library checks k too, but only after an output of k + 1 columns has been allocated."""
    return between(function, "k", value, 0, length, "the row length, {}")


def threads(function: str, value: Any) -> int:
    return between(function, "threads", value, 1, 4096)


def real(function: str, name: str, value: Any) -> float:
    if type(value) is float:
        return value
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise wrong_type(function, name, value, "a real number")
    try:
        return float(value)
    except OverflowError:
        raise ValueError(f"{function}: {name} is too large for a float") from None


def fraction(function: str, name: str, value: Any) -> float:
    number = real(function, name, value)
    if not 0 <= number <= 1:
        raise invalid(function, name, number, "from 0 to 1")
    return number


def level(function: str, value: Any) -> float:
    """Of a confidence interval."""
    if not 0 < (number := real(function, "level", value)) < 1:
        raise invalid(function, "level", number, "between 0 and 1")
    return number


def one_of(function: str, name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise invalid(function, name, repr(value), f"one of {', '.join(choices)}")
    return value


def path(function: str, name: str, value: AnyPath) -> bytes:
    instance(function, name, value, str | bytes | os.PathLike, "a path")
    encoded = os.fsencode(value)
    if not encoded or b"\0" in encoded:
        raise ValueError(f"{function}: {name} is {value!r}, which cannot name a file")
    return b"./-" if encoded == b"-" else encoded  # Only to the command is that a standard stream.


def axis(function: str, array: str, name: str, value: Any, ndim: int) -> int:
    """As a negative number, which stays right when a batch axis is put in front."""
    if ndim == 0:
        raise ValueError(f"{function}: {array} is a scalar, but must have at least one axis")
    at = between(function, name, value, -ndim, ndim - 1)
    return at if at < 0 else at - ndim


def vector_length(function: str, name: str, shape: Sequence[int]) -> int:
    if len(shape) != 1:
        raise wrong_shape(function, name, shape, "must be a vector")
    return shape[0]


def resized(shape: Sequence[int], axis: int, *length: int) -> tuple[int, ...]:
    """`shape` with this length on its negative `axis`, or without that axis."""
    return (*shape[:axis], *length, *shape[len(shape) + axis + 1 :])


def one_for_each_row(function: str, name: str, shape: Sequence[int], rows: Sequence[int]) -> None:
    """A k may broadcast to the rows' shape, and anything else must have it."""
    pairs = zip(shape[::-1], rows[::-1], strict=False)
    fits = len(shape) <= len(rows) and all(size == 1 or size == row for size, row in pairs)
    if not (fits if name == "k" else tuple(shape) == tuple(rows)):
        raise wrong_shape(function, name, shape, f"the rows have shape {tuple(rows)}")
