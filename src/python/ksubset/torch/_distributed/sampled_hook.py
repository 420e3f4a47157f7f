"""The communication hook that sends a Horvitz-Thompson sample of each bucket.

The items are blocks of neighbouring elements, drawn in proportion to their norms. One index then
serves a block, and the sampler reads one weight for it.
"""

import dataclasses
import json
import warnings
import zlib
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ksubset._core import checks
from ksubset._linalg.sampling import Sampling
from ksubset._sampling.options import DESIGNS
from ksubset.torch._core.collectives import Group
from ksubset.torch._core.internals import in_backward, joining
from ksubset.torch._core.random import is_capturing
from ksubset.torch._distributed import hook_state
from ksubset.torch._distributed.bucket_blocks import STATE_BYTES, Blocks
from ksubset.torch._distributed.buckets import Bucket
from ksubset.torch._distributed.hook_state import GradBucket, HookState, Reduction, after

BLOCK = 32
_REPORT_BYTES = 256
_ODD = 0x5851F42D4C957F2D  # a multiplier whose powers mix a word's bits into its highest


def _checked(function: str, sampling: Any, shared: bool) -> Sampling:
    if not isinstance(sampling, Sampling):
        if isinstance(sampling, str) or sampling is None:
            raise checks.wrong_type(function, "sampling", sampling, "a ratio or a ksubset.Sampling")
        return Sampling("systematic", checks.fraction(function, "sampling", sampling), epsilon=0)
    if not (DESIGNS[sampling.design]["unbiased"] and sampling.scaled):
        why = "is biased; use a random design, and leave scaled=True"
    elif sampling.ratio is None:
        why = "has a share, but ranks must send as many items each; give a ratio"
    elif sampling.weights != "both":
        why = "sets weights, but the gradient's own norms are the weights; leave that out"
    elif shared and not DESIGNS[sampling.design]["portable"]:
        why = "may draw other items on another processor, so shared=True cannot use it"
    else:
        return sampling
    raise ValueError(f"{function}: {sampling} {why}")


class SampledHookState(HookState):
    """The state of `sampled_hook`.

    sampling: the part of each bucket to send, or a `Sampling` with a ratio and an unbiased design.
        A number means `Sampling("systematic", ratio, epsilon=0)`. It may be set between steps, on
        all ranks at once.
    block: how many neighbouring elements are drawn together. Values travel in the gradient's dtype,
        with a 4-byte index for each block.
    shared: if False, each rank draws its own sample and gathers the others', which pays while
        ratio * ranks is below 2. If True, the ranks add up their blocks' norms, draw one sample
        from those and all-reduce it, which pays for any number of ranks.
    process_group: by default that of the model.
    seed: each rank, bucket and step has its own stream of it.

    raw_bytes: the size of the buckets so far, which a full all-reduce would have been handed.
    sent_bytes: all that this rank has handed to collectives in their place.
    """

    _hook = "sampled_hook"
    _absent = 0  # the ranks that have joined, and do not count in the mean

    def __init__(
        self,
        sampling: Sampling | float,
        *,
        block: int = BLOCK,
        shared: bool = False,
        process_group: Group = None,
        seed: int = 0,
    ) -> None:
        super().__init__(process_group, seed)
        name = type(self).__name__
        self._block = checks.between(name, "block", block, 1, 2**31 - 1, "2**31 - 1")
        checks.instance(name, "shared", shared, bool, "a bool")
        self._shared, self._compared = shared, False
        self.sampling = sampling

    @property
    def sampling(self) -> Sampling:
        return self._sampling

    @sampling.setter
    def sampling(self, value: Sampling | float) -> None:
        self._sampling = _checked(type(self).__name__, value, self._shared)

    def _fixed_settings(self) -> str:
        """All that the collectives depend on, but for the sampling."""
        resumes = ", and buckets from a saved run" if self._layout.resumes else ""
        return f"block={self._block}, shared={self._shared}{resumes}"

    def _settings_digest(self) -> int | None:
        """None has the ranks tell each other more, as one that is not to be counted must."""
        _, absent = self._standing()
        return None if absent else zlib.crc32(f"{self._sampling}{self._fixed_settings()}".encode())

    def _standing(self) -> tuple[bool, bool]:
        """Whether this rank has joined, and whether it is left out of the mean."""
        model = self._model()
        under_join, counts_joined = (False, False) if model is None else joining(model)
        joined = under_join and not in_backward()  # It is handed zeros, outside any backward pass.
        return joined, joined and not counts_joined

    def _settle(self, device: torch.device, alike: bool) -> None:
        """After the digests have been compared. Ranks that have joined follow the others' sampling,
        since their loops no longer set it."""
        self._absent = 0
        if alike:
            return
        fixed = zlib.crc32(self._fixed_settings().encode())
        report = json.dumps([*self._standing(), fixed, dataclasses.asdict(self._sampling)])
        with hook_state.beside_queued_work(device):
            text = list(report.encode().ljust(_REPORT_BYTES))
            messages, work = self._all_gather(torch.tensor(text, dtype=torch.uint8, device=device))
            work.wait()
            reports = [json.loads(bytes(row)) for row in messages.tolist()]
        samplings = [sampling for joined, _, _, sampling in reports if not joined]
        if any(r[2] != fixed for r in reports) or any(s != samplings[0] for s in samplings):
            raise ValueError(
                f"{type(self).__name__}: the ranks' settings differ, but must be alike at each "
                f"step. Rank {dist.get_rank(self._group())} of the group has {self._sampling}, "
                f"{self._fixed_settings()}"
            )
        self.sampling = Sampling(**samplings[0])
        self._absent = sum(absent for _, absent, *_ in reports)

    def _check_settings(self, bucket: Bucket) -> None:
        """Collectives of different sizes hang or kill the process. A CUDA graph keeps the settings
        that it was captured with."""
        device = bucket.buffer.device
        if bucket.index == 0 and not is_capturing(device):
            [alike], _ = self._compare(device, [self._settings_digest()])
            self._settle(device, alike)
            self._compared = True

    def _divisor(self) -> int:
        return self._world() - self._absent

    def _reduce(self, bucket: Bucket) -> Reduction:
        self._check_settings(bucket)
        return self._sum(bucket.buffer, self._divisor())

    def _sum(self, buffer: Tensor, divisor: int) -> Reduction:
        """Replaces `buffer` by the ranks' sum of `buffer / divisor`: estimated, wherever that moves
        less. Dividing first keeps a sum of halves finite."""
        estimate = None if self._sampling.ratio == 1 else self._estimate(buffer, divisor)
        if estimate is not None:
            return estimate
        future = self._all_reduce(buffer if divisor == 1 else buffer.div_(divisor)).get_future()
        return future.then(lambda done: done.value()[0])  # type: ignore[no-any-return]

    def _estimate(self, buffer: Tensor, divisor: int) -> Reduction | None:
        """None, on all ranks, if the buffer is to go whole."""
        state = self._next_state(buffer.device)
        if buffer.is_sparse:
            return None
        blocks, ratio = Blocks(buffer, self._block, self._sampling), self._sampling.ratio or 0
        if self._shared:
            pays = blocks.norm_bytes + blocks.value_bytes < buffer.nbytes
            return self._reduce_one_sample(blocks, state, divisor) if pays else None
        # In a ring, a rank moves world - 1 messages, or 2 * (world - 1) / world buffers.
        if max(self._world(), 2) * blocks.message_bytes < 2 * buffer.nbytes:
            return self._gather_samples(blocks, state, divisor)
        if self._world() > 2 and self._world() * ratio >= 2:
            warnings.warn(
                f"{type(self).__name__}: gathering {self._world()} samples at ratio {ratio} "
                "would move more than a full all-reduce, so that is done. Pass shared=True, "
                f"or a ratio well below {2 / self._world():.2g}",
                stacklevel=1,
            )
        return None

    def _may_overflow(self, blocks: Blocks, norms: Tensor, divisor: int, added: int) -> bool:
        """Whether a float16 estimate may be infinite, by any rank's bound. The norms are the sums
        of `added` ranks'."""
        if blocks.rows.dtype != torch.float16 or is_capturing(norms.device):
            return False
        own = blocks.may_overflow(norms / added, self._divisor() / divisor)
        _, anywhere = self._compare(norms.device, [], own.to(torch.uint8).view(1))
        return bool(anywhere[0])

    def _gather_samples(self, blocks: Blocks, state: Tensor, divisor: int) -> Reduction | None:
        norms = blocks.rows.new_empty(len(blocks.rows), dtype=blocks.norm_dtype)
        blocks.write_norms(norms)
        if self._may_overflow(blocks, norms, divisor, 1):
            return None
        message = norms.new_empty(blocks.message_bytes, dtype=torch.uint8)
        values, index = blocks.parts(message)
        index.copy_(blocks.draw(norms, state, divisor, values))
        messages, work = self._all_gather(message)
        # Adding rank by rank gives every rank the same rounding, on a GPU too.
        samples = [blocks.parts(message) for message in messages]
        return after(work.get_future(), lambda: blocks.add_up(samples), messages, blocks.buffer)

    def _reduce_one_sample(self, blocks: Blocks, own: Tensor, divisor: int) -> Reduction | None:
        """The random state is added up with the norms, so no seed can make the ranks disagree."""
        words = STATE_BYTES // blocks.norm_dtype.itemsize
        both = blocks.rows.new_empty(words + len(blocks.rows), dtype=blocks.norm_dtype)
        state, norms = both[:words], both[words:]
        powers = own.new_full((words,), _ODD).cumprod(0)
        state.copy_((own[0] * _ODD + own[1]) * powers)
        blocks.write_norms(norms)
        self._all_reduce(both).wait()  # under NCCL the stream waits, and the host does not
        if self._may_overflow(blocks, norms, divisor, self._divisor()):
            return None
        values = blocks.rows.new_empty(blocks.values)
        index = blocks.draw(norms, state.view(torch.int64), divisor, values)
        future = self._all_reduce(values).get_future()
        return after(future, lambda: blocks.add_up([(values, index)]), values, index, blocks.buffer)


def check_state(function: str, state: Any, wanted: type) -> None:
    """Under `sampled_hook`, a `ChannelHookState` would leave out no channel."""
    if not isinstance(state, SampledHookState) or state._hook != function:
        raise checks.wrong_type(function, "state", state, f"a {wanted.__name__}")


def sampled_hook(state: SampledHookState, bucket: GradBucket) -> Reduction:
    """Gives every rank the same unbiased estimate of a bucket's mean, from a sample of it.

        model.register_comm_hook(SampledHookState(0.1), sampled_hook)

    A bucket goes whole, and exactly, at ratio 1 and wherever a sample would move no less or might
    overflow float16.
    """
    check_state("sampled_hook", state, SampledHookState)
    return state._serve(bucket)
