"""A teacher's distribution as k tokens a position."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from ksubset._core import checks
from ksubset.torch._core.internals import register_record
from ksubset.torch._core.tensors import Lead, check_floats, indices


@dataclasses.dataclass(frozen=True, eq=False)
class SparseTargets:
    """It unpacks as `index, weight`, each (..., k). Padding has index -1 and weight 0.

    `targets[...]` picks positions. The loss and the store refuse a `temperature` or a `vocab_size`
    that is not their own.
    """

    # Not a tuple, which loaders rebuild from its items alone, and so without the last two.
    index: Tensor
    weight: Tensor
    temperature: float | None = None
    vocab_size: int | None = None

    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.index, self.weight))

    def __getitem__(self, positions: Any) -> "SparseTargets":
        key = *(positions if isinstance(positions, tuple) else (positions,)), slice(None)
        return self.map(lambda x: x[key])

    def map(self, function: Callable[[Tensor], Tensor]) -> "SparseTargets":
        """With `function` of both tensors, such as `lambda x: x.flatten(0, 1)`."""
        index, weight = function(self.index), function(self.weight)
        return SparseTargets(index, weight, self.temperature, self.vocab_size)

    def to(self, device: Any, non_blocking: bool = False) -> "SparseTargets":
        return self.map(lambda x: x.to(device=device, non_blocking=non_blocking))

    def pin_memory(self) -> "SparseTargets":
        return self.map(Tensor.pin_memory)


register_record(
    SparseTargets, "ksubset.torch.SparseTargets", ["index", "weight"], ["temperature", "vocab_size"]
)
torch.serialization.add_safe_globals([SparseTargets])


def checked_temperature(function: str, temperature: Any) -> float:
    number = checks.real(function, "temperature", temperature)
    if not 1e-30 <= number <= 1e30:
        raise checks.invalid(function, "temperature", number, "from 1e-30 to 1e30")
    return number


def checked_targets(
    function: str, targets: Any, lead: Lead, temperature: float, vocab_size: int
) -> tuple[Tensor, Tensor]:
    """The indices and weights of SparseTargets, or of a pair in either order, as `topk` gives."""
    if isinstance(targets, SparseTargets):
        if targets.temperature is not None and targets.temperature != temperature:
            drawn = f"the targets were drawn at temperature {targets.temperature}"
            raise ValueError(f"{function}: {drawn}, but temperature is {temperature}")
        if targets.vocab_size is not None and targets.vocab_size != vocab_size:
            raise ValueError(
                f"{function}: the targets are of a vocabulary of {targets.vocab_size} tokens, but "
                f"this one has {vocab_size}. If one head is only padded, cut it to the other's size"
            )
        index, weight = targets.index, targets.weight
    elif isinstance(targets, tuple | list) and len(targets) == 2:
        index, weight = targets
        if isinstance(index, Tensor) and index.is_floating_point():
            index, weight = weight, index
    else:
        wanted = "SparseTargets, or a pair of indices and weights"
        raise checks.wrong_type(function, "targets", targets, wanted)
    index = indices(function, "the targets' index", index, lead)
    check_floats(function, "the targets' weight", weight, ("their index", index))
    if index.ndim == 0 or weight.shape != index.shape:
        shapes = f"index has shape {tuple(index.shape)} and their weight {tuple(weight.shape)}"
        raise ValueError(f"{function}: the targets' {shapes}, but both must have (..., k)")
    return index, weight
