"""Reading a folder of targets as a Dataset."""

import operator
import os
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from ksubset import _native
from ksubset._core import arrays, checks
from ksubset._core.checks import AnyPath
from ksubset.torch._distillation.targets import SparseTargets

Item = tuple[Tensor, SparseTargets]


class TargetReader(Dataset[Item]):
    """What a `TargetWriter` stored. An item is a sequence's `tokens, targets`.

    A shard is mapped while an item is read, and the item's checksum is checked. So memory does not
    grow with the store, and any count of DataLoader workers may read.

    Args:
        tokens: Your own sequences, if you mean to pair the targets with those. `tokens[i]` must
            then be what item i was drawn for, or reading it is a ValueError.
        partial: Whether to open a store whose writers have not all finished.
    """

    def __init__(self, path: AnyPath, *, tokens: Any = None, partial: bool = False) -> None:
        self._folder = os.path.abspath(checks.path("TargetReader", "path", path))
        self._reader, self._tokens = _native.distillation.Reader(self._folder), tokens
        self.k, self.temperature, self.vocab_size = self._reader.settings()
        if not partial and (rank := self._reader.unfinished_rank()) is not None:
            raise ValueError(
                f"TargetReader: the writer of rank {rank} has not finished {os.fsdecode(path)}, or "
                "its last shard is missing. Run it again, or pass partial=True"
            )
        if tokens is not None and len(tokens) != len(self) and not partial:
            counts = f"tokens has {len(tokens)} sequences, but the store has {len(self)}"
            raise ValueError(f"TargetReader: {counts}")

    def __len__(self) -> int:
        return int(self._reader.size())

    def __getitem__(self, number: int) -> Item:
        number, size = operator.index(number), len(self)
        if not -size <= number < size:
            raise IndexError(f"TargetReader: there is no sequence {number} among {size}")
        number %= size
        tokens, index, weight = map(torch.from_numpy, self._reader.read(number))
        if self._tokens is not None and (
            difference := token_difference(tokens.numpy(), self._tokens[number])
        ):
            raise ValueError(f"TargetReader: tokens[{number}] {difference}")
        rows = index.view(-1, self.k), weight.view(-1, self.k)
        return tokens, SparseTargets(*rows, self.temperature, self.vocab_size)

    @staticmethod
    def collate(items: Sequence[Item], pad_token: int = 0) -> tuple[Tensor, SparseTargets, Tensor]:
        """A DataLoader's `collate_fn`. It gives `tokens, targets, mask`, padded on the right."""
        tokens, targets = zip(*items, strict=True)
        kinds = {(x.temperature, x.vocab_size) for x in targets}
        if len(kinds) > 1:
            mixed = f"the temperatures and vocabularies {sorted(kinds)}"
            raise ValueError(f"TargetReader.collate: the items have {mixed}")
        index = pad_sequence([x.index for x in targets], batch_first=True, padding_value=-1)
        weight = pad_sequence([x.weight for x in targets], batch_first=True)
        mask = pad_sequence([torch.ones_like(x, dtype=torch.bool) for x in tokens], True)
        padded = pad_sequence(list(tokens), batch_first=True).masked_fill(~mask, pad_token)
        return padded, SparseTargets(index, weight, *kinds.pop()), mask

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_reader": self._reader.counts()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A store may have grown meanwhile, and a worker must number the sequences alike."""
        vars(self).update(state, _reader=_native.distillation.Reader(state["_folder"]))
        self._reader.limit_to(state["_reader"])


def token_difference(stored: arrays.IndexArray, given: Any) -> str | None:
    """In words that follow the name of `given`."""
    own = arrays.indices("ksubset", "tokens", given.cpu() if isinstance(given, Tensor) else given)
    if own.shape != stored.shape:
        return f"has shape {own.shape}, but its targets were stored for {len(stored)} tokens"
    for at in (own != stored).nonzero()[0]:
        return f"has {own[at]} at position {at}, but its targets were stored for {stored[at]}"
    return None
