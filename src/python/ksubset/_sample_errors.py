"""The samplers' kernels see a matrix of rows. Their errors are put in the caller's terms here."""

import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

Result = TypeVar("Result")


def on_rows(
    shape: Sequence[int],
    axis: int,
    kernel: Callable[..., Result],
    *args: Any,
    counted: bool = False,
) -> Result:
    """`kernel(*args)`, on rows of `shape` whose last axis was the caller's negative `axis`.

    `counted` says that each row has a count of its own.
    """
    try:
        return kernel(*args)
    except ValueError as error:
        error.args = (_reworded(str(error), shape, axis, counted),)
        raise


def _reworded(message: str, shape: Sequence[int], axis: int, counted: bool) -> str:
    def subscript(row: str | None, item: str | None = None) -> str:
        rest, index = int(row or 0), list[str]()
        for size in reversed(shape[:-1]):
            rest, at = divmod(rest, size)
            index.insert(0, str(at))
        if item is not None:
            index.insert(len(shape) + axis, item)
        return f"[{', '.join(index)}]" if index else ""

    def count(found: re.Match[str]) -> str:
        too_many = f"at most the row length, {shape[-1]}, unless k is given"
        rule = "at least 0" if int(found[2]) < 0 else too_many
        return f"counts{subscript(found[1])} is {found[2]}, but must be {rule}"

    message = re.sub(r"counts\[(\d+)\] is (-?\d+), but .*", count, message)
    message = re.sub(
        r"(weights|logits)\[(?:(\d+), )?(\d+)\]", lambda m: m[1] + subscript(m[2], m[3]), message
    )
    if len(shape) != 2 or axis != -1:
        message = re.sub(r" in row (\d+)", lambda m: " at " + subscript(m[1], ":"), message)
    return message.replace(": k is", ": the count is") if counted else message
