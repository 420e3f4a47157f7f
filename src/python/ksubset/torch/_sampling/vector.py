"""One sample from a vector with strata or ids. There is no GPU kernel, so it goes through NumPy."""

from typing import Any

import torch
from torch import Tensor

from ksubset._core import checks
from ksubset._sampling import vector
from ksubset.torch._core.internals import uncompiled
from ksubset.torch._core.operator import Operator, one_by_one
from ksubset.torch._core.tensors import check_dense, indices, wide
from ksubset.torch._sampling.operators import empty_by_weight


def draw_vector(state: Tensor, w: Tensor, strata: Any, ids: Any, counts: Any, chosen: Any) -> Any:
    """The index, probability, scale and stratum."""
    for name, column in (("strata", strata), ("ids", ids)):
        if column is not None:
            check_dense("sample", name, column, ("w", w))
            checks.one_for_each_row("sample", name, column.shape, w.shape)
            if name == "ids" or column.dtype is not torch.bool:
                indices("sample", name, column[:0], None)
    inputs = state, w.detach(), strata, ids
    if counts is None:
        drawn = _sample_vector(*inputs, *chosen)
    else:
        draw = uncompiled(_on_host, "with counts for strata, the data sets the sample's size")
        drawn = draw(torch.get_num_threads(), *inputs, counts, *chosen)
    return *drawn, None if strata is None else strata[drawn[0]]


def _on_host(threads: int, state: Tensor, w: Tensor, strata: Any, ids: Any, *rest: Any) -> Any:
    columns: Any = (
        None if x is None else x.numpy(force=True) for x in (w.to(wide(w.dtype)), strata, ids)
    )
    drawn = vector.draw(threads, state, *columns, *rest)
    return [torch.from_numpy(x).to(w.device) for x in drawn]


def _write_padded(threads: int, *args: Any) -> None:
    drawn = _on_host(threads, *args[3:7], None, *args[7:])
    for out, part, padding in zip(args[:3], drawn, (-1, 0, 0), strict=True):
        out.fill_(padding)[: len(part)] = part[: len(out)]


_sample_vector = Operator(
    "sample_vector(Tensor state, Tensor w, Tensor? strata, Tensor? ids, SymInt k, str design, "
    "float epsilon, bool scaled, bool lenient) -> (Tensor, Tensor, Tensor)",
    lambda state, w, strata, ids, k, design, *_: empty_by_weight(state, w, None, k, design, -1),
    _write_padded,
    batch=one_by_one,
)
