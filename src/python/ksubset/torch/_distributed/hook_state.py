"""What the communication hooks keep between steps, and the collectives that count its bytes.

At each step the first bucket waits for the ranks to compare a 16-bit digest of their settings, and
all raise if it differs. On a GPU that exchange has its own stream.
"""

import contextlib
import hashlib
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from ksubset._core import checks, seeds
from ksubset.torch._core.collectives import Group
from ksubset.torch._core.internals import size_in_bytes
from ksubset.torch._core.random import RandomStream
from ksubset.torch._distributed.buckets import Bucket, BucketLayout, Owner, Owners, checked_groups

# DistributedDataParallel compares a hook's annotations with these, so they cannot be strings.
Reduction: TypeAlias = torch.futures.Future[Tensor]
GradBucket: TypeAlias = Any
if not TYPE_CHECKING:
    GradBucket = getattr(dist, "GradBucket", object)


def derived_seed(*words: int) -> int:
    """62 bits that are independent for different `words`, each of which is below 2**64."""
    digest = hashlib.blake2b(struct.pack(f"<{len(words)}Q", *words), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 2


def after(future: Reduction, finish: Callable[[], Tensor], *read: Tensor) -> Reduction:
    """The future of `finish()`, which runs when `future` is done, and reads the tensors `read`."""

    def callback(done: Reduction) -> Tensor:
        done.value()  # raises if the collective failed
        for tensor in read:
            if tensor.is_cuda:  # a callback has a stream of its own, which the allocator must know
                tensor.record_stream(torch.cuda.current_stream(tensor.device))
        return finish()

    return future.then(callback)


def beside_queued_work(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    """A stream of its own, so that the host waits for a message and not for the backward pass."""
    on_gpu = device.type == "cuda"
    return torch.cuda.stream(torch.cuda.Stream(device)) if on_gpu else contextlib.nullcontext()


class HookState:
    """A process group, a random stream, the buckets' layout, and counts of bytes."""

    def __init__(self, process_group: Group, seed: int) -> None:
        name = type(self).__name__
        kinds, wanted = (dist.ProcessGroup, type(None)), "None or a group that this rank is in"
        checks.instance(name, "process_group", process_group, kinds, wanted)
        self.process_group = process_group
        self._stream = RandomStream(seeds.word(name, "seed", seed))
        self.raw_bytes = self.sent_bytes = 0
        self._lost_group, self._owners, self._layout = False, Owners(), BucketLayout()
        self._owner: Owner | None = None  # of the last bucket

    @property
    def seed(self) -> int:
        return self._stream.seed

    @seed.setter
    def seed(self, seed: int) -> None:
        self._stream.restore(seeds.word(type(self).__name__, "seed", seed), self._stream.position)

    def state_dict(self) -> dict[str, Any]:
        """Plain numbers: the streams' positions, the counts and, after the first step, the layout
        of the buckets. One rank's serve them all."""
        counts = {"raw_bytes": self.raw_bytes, "sent_bytes": self.sent_bytes}
        layout = {"buckets": [*map(list, self._layout.groups)]} if self._layout.groups else {}
        return {"seed": self.seed, **counts, "draws": self._stream.position, **layout}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Takes what `state_dict` gave for a state of the same class."""
        function = f"{type(self).__name__}.load_state_dict"
        keys = [key for key in self.state_dict() if key != "buckets"]
        if set(state_dict) - {"buckets"} != set(keys):
            raise ValueError(f"{function}: the keys are {list(state_dict)}, but must be {keys}")
        seed, raw, sent, draws = (seeds.word(function, key, state_dict[key]) for key in keys[:4])
        self._layout = BucketLayout(checked_groups(function, state_dict.get("buckets", [])))
        self.raw_bytes, self.sent_bytes = raw, sent
        self._stream.restore(seed, draws)

    def __getstate__(self) -> dict[str, Any]:
        """A group cannot be pickled, and the default one must not stand in for another."""
        other = self.process_group not in (None, dist.group.WORLD)
        lost = other or (self._lost_group and self.process_group is None)
        state = {**vars(self), "process_group": None, "_lost_group": lost, "seed": self.seed}
        del state["_stream"], state["_owners"], state["_owner"]
        return state | {"_draws": self._stream.position, "_layout": self._layout.groups}

    def __setstate__(self, state: dict[str, Any]) -> None:
        layout = BucketLayout(state.get("_layout"))
        vars(self).update(state, _owners=Owners(), _owner=None, _layout=layout)
        self._stream = RandomStream(vars(self).pop("seed"), vars(self).pop("_draws"))

    def _serve(self, given: GradBucket) -> Reduction:
        buffer, parameters = given.buffer(), given.parameters()
        bucket = Bucket(buffer, parameters, given.gradients, given.index(), given.is_last())
        self.raw_bytes += size_in_bytes(buffer)
        self._owner = self._owners.of(parameters[0], self) if parameters else None
        if self._owner is None:
            return self._reduce(bucket)

        def reduce(piece: Bucket, ahead: int) -> Reduction:
            self._stream.skip(ahead)
            reduction = self._reduce(piece)
            self._stream.skip(-ahead)
            return reduction

        numbers = [self._owner.numbers.get(id(parameter), -1) for parameter in parameters]
        return self._layout.reduce(bucket, numbers, reduce)  # type: ignore[no-any-return]

    def _reduce(self, bucket: Bucket) -> Reduction:
        raise NotImplementedError

    def _model(self) -> Any:
        return None if self._owner is None else self._owner.model()

    def _group(self) -> Group:
        if self.process_group is not None:
            return self.process_group
        if self._lost_group:
            cause = "pickling dropped this state's group, which was not the default one"
            raise RuntimeError(f"{type(self).__name__}: {cause}. Set its process_group")
        return getattr(self._model(), "process_group", None)

    def _world(self) -> int:
        return dist.get_world_size(self._group())

    def _next_state(self, device: torch.device) -> Tensor:
        """Another for each rank and each call."""
        state = self._stream.next(type(self).__name__, device)
        state[:1].add_(derived_seed(dist.get_rank(self._group())))
        return state

    def _all_reduce(self, x: Tensor, op: Any = None) -> Any:
        self.sent_bytes += size_in_bytes(x)
        op = dist.ReduceOp.SUM if op is None else op
        return dist.all_reduce(x, op, self._group(), async_op=True)

    def _compare(self, device: torch.device, digests: Sequence[int | None], *masks: Tensor) -> Any:
        """Whether all ranks have the same low 16 bits of each digest, and the maxima of their byte
        masks. None is like no digest. The host waits for both."""
        # The maximum of the complements gives the minimum.
        words = [-1 if d is None else d ^ flip for flip in (0, -1) for d in digests]
        head = np.array(words, np.int64).astype(np.uint16).view(np.uint8)
        with contextlib.nullcontext() if masks else beside_queued_work(device):
            message = torch.cat([torch.from_numpy(head).to(device, non_blocking=True), *masks])
            self._all_reduce(message, dist.ReduceOp.MAX).wait()
            most, least, rest = np.split(message.cpu().numpy(), [len(head) // 2, len(head)])
        return (most.view(np.uint16) == ~least.view(np.uint16)).tolist(), rest

    def _all_gather(self, message: Tensor) -> tuple[Tensor, Any]:
        """A row for each rank."""
        self.sent_bytes += message.nbytes
        gathered = message.new_empty(self._world() * len(message))
        gather = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)  # was renamed
        work = gather(gathered, message, self._group(), async_op=True)
        return gathered.view(-1, len(message)), work
