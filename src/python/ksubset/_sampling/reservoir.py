"""A sample of a stream, in one pass and O(k) memory."""

import threading
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ksubset import _native
from ksubset._core import arrays, checks, seeds
from ksubset._sampling import columns
from ksubset._sampling.sample import Sample

_UPDATE = "Reservoir.update"


class Reservoir:
    """The `priority` sample of k of all the items that it is given.

    That depends on the seed and on the items' ids and weights, and not on their order, their
    batches or how reservoirs were merged. It can be pickled, and an error leaves it as it was.
    """

    k: int
    seed: int
    _held: Any
    _texts: dict[int, Any] | None

    def __init__(self, k: int, seed: seeds.Seed = None) -> None:
        k = checks.between("Reservoir", "k", k, 0, 2**31 - 1)
        empty = np.empty(0, np.int64), np.empty(0), 0, False
        self.__setstate__((k, seeds.resolve("Reservoir", seed), empty, None))

    def update(self, weights: ArrayLike, ids: Any = None) -> "Reservoir":
        """Takes a vector of weights, and returns this reservoir.

        Args:
            ids: Distinct integers or strings. Left out, they are the positions among all that it
                has been given; reservoirs that are to be merged need ids, and a `range` is
                quickest. A repeat is seen, and refused, only among the items that are held.
        """
        w, column = arrays.floats(_UPDATE, "weights", weights), None
        n = checks.vector_length(_UPDATE, "weights", w.shape)
        if isinstance(ids, range) and ids.step == 1 and len(ids) == n and 0 <= ids.start < 2**62:
            ids = ids.start
        elif ids is not None:
            column = columns.beside(_UPDATE, "ids", ids, "weights", weights, n)
            ids = columns.id_numbers(_UPDATE, column := np.asarray(column))
        with self._lock:
            self._held.update(w, ids)
            if column is not None and column.dtype.kind not in "OUT" and column.dtype != np.uint64:
                self._remember({})
            elif column is not None:
                new = np.isin(ids, self._held.summary()[0])
                self._remember(dict(zip(ids[new].tolist(), column[new].tolist(), strict=True)))
        return self

    def merge(self, other: "Reservoir") -> "Reservoir":
        """Takes the items of another with the same k and seed, and returns this one."""
        checks.instance("Reservoir.merge", "other", other, Reservoir, "a Reservoir")
        k, seed, summary, texts = other.__getstate__()
        with self._lock:
            self._held.merge(_native.sampling.Reservoir(k, seed, *summary))
            if texts is not None:
                self._remember(texts)
        return self

    def sample(self) -> Sample:
        """Of the items so far, or all of them if no more than k have positive weights.

        Its `index` holds the ids, ascending, with text hashed. Ids that were given are also its
        `labels`, so fetch the rows by `table.set_index("id").loc[sample.labels]`.
        """
        with self._lock:
            index, probability, scale, _ = self._held.sample()
            drawn, texts = Sample(index, probability, scale, "priority"), self._texts
        if texts is not None:
            drawn._ids = (
                np.array([texts.get(i, i) for i in index.tolist()], object) if texts else index
            )
        return drawn

    def _remember(self, texts: dict[int, Any]) -> None:
        """The held ids that are not their own numbers. It is None until any have been given."""
        known = (self._texts or {}) | texts
        held = self._held.summary()[0].tolist() if known else ()
        self._texts = {i: known[i] for i in held if i in known}

    def __getstate__(self) -> tuple[Any, ...]:
        with self._lock:
            return self.k, self.seed, self._held.summary(), self._texts

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.k, self.seed, summary, self._texts = state
        self._held = _native.sampling.Reservoir(self.k, self.seed, *summary)
        self._lock = threading.Lock()
