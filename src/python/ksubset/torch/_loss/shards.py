"""Which rank holds which classes, and the exchange in which the ranks learn that.

A collective on tensors of different sizes hangs or kills the process, and so does one that a rank
never enters. So each rank first says, in a message of fixed size, whether its arguments are good
and what they are, and then either all go on or all raise.
"""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from ksubset.torch._core.collectives import Groups, carries, gathered, gpu_for
from ksubset.torch._loss.interface import Call

_MESSAGE_BYTES = 192


class ClassShards(NamedTuple):
    """With no groups, this process holds them all."""

    groups: Groups
    widths: Sequence[int]

    @property
    def classes(self) -> int:
        return sum(self.widths)

    @property
    def place(self) -> int:
        """This rank's index in what `gather` gives."""
        place = 0
        for group in self.groups:
            place = place * dist.get_world_size(group) + dist.get_rank(group)
        return place

    @property
    def first_class(self) -> int:
        return sum(self.widths[: self.place])

    def gather(self, own: Tensor) -> Tensor:
        return gathered(own, self.groups)

    def compared(self, function: str, call: Any) -> Any:
        """If the ranks' weights differ, all raise; a GPU cannot without waiting, and gives NaN."""
        for name in ("weight", "rank_weight") if self.groups else ():
            if (weights := getattr(call, name, None)) is None:
                continue
            bits = weights.double().add(0).view(torch.int64)  # -0 becomes 0
            odd = torch.arange(1, 2 * len(bits), 2, device=bits.device)
            digests = self.gather(((bits + (bits >> 29)) * odd).sum())
            differs = digests != digests[0]
            if weights.is_cpu and differs.any():
                where = f"on rank {int(differs.nonzero()[0])} of the group than on rank 0"
                raise ValueError(f"{function}: the ranks disagree: {name} has other values {where}")
            call = call._replace(**{name: weights.masked_fill(differs.any(), torch.nan)})
        return call


def agree(function: str, groups: Groups, call: Call, width: int, classes: Any) -> ClassShards:
    """Learns the ranks' widths. If their calls differ, all raise."""
    terms = {**call.terms(), "the device": call.target.device.type, "classes": classes}
    widths, *columns = zip(*exchange(groups, [width, *terms.values()], call.target), strict=False)
    if None in widths:
        cause = "was given bad arguments, and its error says which"
        raise ValueError(f"{function}: rank {widths.index(None)} of the group {cause}")
    for name, values in zip(terms, columns, strict=True):
        absent = "on the GPU" if name == "tau" else "not given"
        shown = [absent if value is None else repr(value) for value in values]
        for rank in (rank for rank, value in enumerate(values) if value != values[0]):
            raise ValueError(
                f"{function}: the ranks disagree: {name} is {shown[0]} on rank 0 of the group, but "
                f"{shown[rank]} on rank {rank}"
            )
    if classes is not None and sum(widths) != classes:
        raise ValueError(
            f"{function}: classes is {classes}, but the ranks hold "
            f"{' + '.join(map(str, widths))} = {sum(widths)}. Each must have only its own classes"
        )
    return ClassShards(groups, widths)


def exchange(groups: Groups, message: list[Any], *near: Any) -> list[list[Any]]:
    """A rank that is about to raise takes part too, with [None]."""
    text = json.dumps(message, separators=(",", ":")).ljust(_MESSAGE_BYTES)
    own = torch.frombuffer(bytearray(text, "ascii"), dtype=torch.int64)
    # Through the host where the groups can, since reading from a GPU waits for all its work.
    if not all(carries(group, "cpu") for group in groups):
        own = own.to(gpu_for(groups[0], *near))
    return [json.loads(row.tobytes()) for row in gathered(own, groups).cpu().numpy()]
