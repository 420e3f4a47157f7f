"""The communication hook that reduces only the channels that some rank has a gradient in.

Two things are kept apart. The ranks' layers sample the same channels, with shared seeds if their
generators are not in step: that saves the bytes. The ranks also exchange a byte a channel to say
where their gradients are not zero, and reduce the union: that keeps the result exact whatever the
layers, the loss or the training loop did. The backward pass waits for that exchange. Trusting the
seeds would save the wait, but lose gradient outside the sample.

The ranks compare torch's generators in the first training pass, and at each reduction. Under
`no_sync` each weight keeps one shared seed until its gradient is reduced, stepped or set to None.
"""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ksubset._core import checks, seeds
from ksubset._linalg.sampling import Sampling
from ksubset.torch._core.collectives import Group
from ksubset.torch._core.internals import uncompiled_model
from ksubset.torch._core.random import is_capturing
from ksubset.torch._distributed.buckets import Bucket
from ksubset.torch._distributed.channel_layout import Channels, by_channel, live_channels
from ksubset.torch._distributed.hook_state import GradBucket, Reduction, after
from ksubset.torch._distributed.sampled_hook import BLOCK, SampledHookState, check_state
from ksubset.torch._linalg.calls import generator_position
from ksubset.torch._linalg.modules import SampledLayer
from ksubset.torch._shared_seeds import SharedSeeds


def _keeps_to_shared_channels(layer: nn.Module) -> bool:
    if not isinstance(layer, SampledLayer) or layer.forward_sampling is None:
        return False
    weight = dict(layer.named_parameters(recurse=False)).get("weight")  # none if it is derived
    if weight is None or not weight.requires_grad or weight.numel() == 0 or weight.shape[1] == 1:
        return False
    shared = layer.forward_sampling.weights in ("weight", "uniform")
    return shared and layer.grad_weight_sampling is None


class ChannelHookState(SampledHookState):
    """The state of `channel_hook`.

    model: the DistributedDataParallel model. The hook serves its sampled layers whose `forward`
        has weights="weight" or "uniform", and that have no `grad_weight`.
    share_seeds: in the model's forward passes, those that have no `seed` of their own draw from
        this state once the ranks' generators differ, and while gradients add up under `no_sync`.
        If False they are left alone, and bytes are saved as far as the samples happen to agree.
        Calls under `no_grad`, of the inner module or of a copy always use torch's generator.
    sampling, block, shared: send what is left of each bucket as `sampled_hook` would.
    process_group: by default that of `model`.
    seed: the same on every rank, or less is saved.

    `raw_bytes` and `sent_bytes` are as in `SampledHookState`.
    """

    _hook = "channel_hook"

    def __init__(
        self,
        model: nn.Module,
        sampling: Sampling | float = 1.0,
        *,
        share_seeds: bool = True,
        block: int = BLOCK,
        shared: bool = False,
        process_group: Group = None,
        seed: int = 0,
    ) -> None:
        model, wanted = uncompiled_model(model), "the DistributedDataParallel model"
        checks.instance("ChannelHookState", "model", model, DistributedDataParallel, wanted)
        group: Any = model.process_group if process_group is None else process_group
        super().__init__(sampling, block=block, shared=shared, process_group=group, seed=seed)
        layers: list[Any] = list(filter(_keeps_to_shared_channels, model.modules()))
        if not layers:
            raise ValueError(
                "ChannelHookState: the model has no trainable sampled layer with "
                'forward=Sampling(..., weights="weight") and no grad_weight, so every channel '
                "has a gradient. sampled_hook serves any model"
            )
        self._weights: dict[Tensor, list[Any]] = {}
        for layer in layers:
            self._weights.setdefault(layer.weight, []).append(layer)
        self._seeds = SharedSeeds(self._weights, self.seed)
        self._seeds.attach(model, self._compare_generators, bool(share_seeds))
        self._owners.add(model)  # type: ignore[arg-type]
        self._met_a_weight = self._salted = False

    def state_dict(self) -> dict[str, Any]:
        own = {"reductions": self._seeds.reductions, "generators_apart": self._seeds.apart}
        return {**super().state_dict(), **own, "salt": self._seeds.salt}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        function = "ChannelHookState.load_state_dict"
        reductions = seeds.word(function, "reductions", state_dict.get("reductions", 0))
        salt = seeds.word(function, "salt", state_dict.get("salt", 0))
        super().load_state_dict(state_dict)
        self._seeds.salt = salt
        self._seeds.restart(self.seed, reductions)
        self._seeds.apart = bool(state_dict["generators_apart"])

    def _fixed_settings(self) -> str:
        channels = sum(weight.shape[1] for weight in self._weights)
        weights = f"{len(self._weights)} weights of {channels} channels in all"
        return f"{super()._fixed_settings()}, {weights}"

    def _compare_generators(self, device: torch.device) -> None:
        [alike], _ = self._compare(device, [self._generator_digest(device)])
        self._seeds.apart |= not alike
        self._agree_on_salt(device)

    def _agree_on_salt(self, device: torch.device) -> None:
        """Once: in the first pass or, if that was inside `join()`, in its reduction."""
        if not self._salted:
            self._salted = True
            starts = torch.tensor([self._seeds.start], device=device)
            self._all_reduce(starts).wait()
            self._seeds.salt = self._seeds.salt or int(starts) + 1

    def _generator_digest(self, device: torch.device) -> int:
        """If one rank already takes them to be apart, the others learn of it."""
        return generator_position(device) + self._seeds.apart

    def _sampled_gradients(self, bucket: Bucket) -> list[Tensor]:
        """Those in the bucket, by channel."""
        if not any(parameter in self._weights for parameter in bucket.parameters):
            if bucket.is_last and not self._met_a_weight:
                warnings.warn(
                    "channel_hook: the state was made for another model, or a copy of this one, "
                    "so every channel is sent. To resume a run, use the state's load_state_dict",
                    stacklevel=1,
                )
            return []
        self._met_a_weight = True
        return [
            by_channel(gradient.view(-1), parameter, getattr(layers[0], "groups", 1))
            for parameter, gradient in zip(bucket.parameters, bucket.gradients(), strict=True)
            if (layers := self._weights.get(parameter)) is not None
        ]

    def _agree(self, gradients: list[Tensor]) -> list[Channels]:
        """The union of the ranks' channels, for each gradient that it does not cover."""
        if not gradients:
            return []
        masks = [live_channels(gradient) for gradient in gradients]
        device = masks[0].device
        digests = self._settings_digest(), self._generator_digest(device)
        # This waits for a GPU: the next collective's size must be known on the host.
        (alike, in_step), union = self._compare(device, digests, *masks)
        self._settle(device, alike)
        self._agree_on_salt(device)
        self._seeds.apart |= not in_step
        parts = np.split(union, np.cumsum([len(mask) for mask in masks[:-1]]))
        pairs = zip(gradients, parts, strict=True)
        return [Channels.where(gradient, live) for gradient, live in pairs if not live.all()]

    def _reduce(self, bucket: Bucket) -> Reduction:
        buffer, gradients = bucket.buffer, self._sampled_gradients(bucket)
        if not (gradients and self._compared):  # or else the masks carry the settings
            self._check_settings(bucket)
        chosen, world = self._agree(gradients), self._divisor()
        if bucket.is_last:
            self._seeds.restart(self.seed, self._seeds.reductions + 1)
        if not chosen:
            return self._sum(buffer, world)

        # The runs of the bucket before, between and after those gradients.
        starts = [int(x.gradient.storage_offset() - buffer.storage_offset()) for x in chosen]
        ends = [start + x.gradient.numel() for start, x in zip(starts, chosen, strict=True)]
        runs = [buffer[a:b] for a, b in zip([0, *ends], [*starts, None], strict=True)]
        sizes, lengths = [x.numel() for x in chosen], [len(run) for run in runs]
        packed = buffer.new_empty(sum(sizes) + sum(lengths))
        *parts, rest = packed.split([*sizes, sum(lengths)])
        for channels, part in zip(chosen, parts, strict=True):
            channels.pack(part, world)
        torch.cat(runs, out=rest).div_(world)

        def unpack() -> Tensor:
            for channels, part in zip(chosen, parts, strict=True):
                channels.unpack(part)
            for run, part in zip(runs, rest.split(lengths), strict=True):
                run.copy_(part)
            return buffer

        indices = (at for x in chosen for at in (x.index, x.group) if at is not None)
        return after(self._sum(packed, 1), unpack, packed, *indices)


def channel_hook(state: ChannelHookState, bucket: GradBucket) -> Reduction:
    """Averages a bucket, and leaves out the channels of sampled layers that are 0 on every rank.

        model.register_comm_hook(ChannelHookState(model), channel_hook)

    The result is that of a full all-reduce. On a GPU, the host waits once for each bucket that
    holds such a layer.
    """
    check_state("channel_hook", state, ChannelHookState)
    if is_capturing(bucket.buffer().device):
        raise RuntimeError(
            "channel_hook: a CUDA graph cannot capture it, since the size of its message depends "
            "on the gradients. sampled_hook can be captured"
        )
    return state._serve(bucket)
