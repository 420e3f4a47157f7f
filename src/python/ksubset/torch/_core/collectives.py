"""Collectives over several process groups in turn, and the device that a message travels on."""

import os
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
import torch.distributed as dist
from torch import Tensor

from ksubset._core import checks

Group: TypeAlias = "dist.ProcessGroup | None"  # None is the default one
Groups = Sequence[Group]  # one for each axis of a device mesh, the outermost first


def rank_and_size(function: str, rank: Any, size_name: str, size: Any) -> tuple[int, int]:
    """Checked. Left out, they are the default group's, or else torchrun's, or else 0 and 1."""
    if dist.is_available() and dist.is_initialized():
        own, count = dist.get_rank(), dist.get_world_size()
    else:
        own, count = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    size = checks.between(function, size_name, count if size is None else size, 1, 999_999)
    if rank is None and size not in (1, count):
        raise TypeError(f"{function}: {size_name} is {size}, so give this process's rank too")
    rank = (own if size > 1 else 0) if rank is None else rank
    return checks.between(function, "rank", rank, 0, size - 1, f"{size_name} - 1, {{}}"), size


def carries(group: Group, device_type: str) -> bool:
    return f"{device_type}:" in dist.get_backend_config(group)


def gpu_for(group: Group, *near: Any) -> torch.device:
    """The GPU that `group` is bound to, or else that of the first tensor or device in `near` that
    is on one. The current device comes last: a rank that never set it has every rank's."""
    bound = getattr(group or dist.group.WORLD, "bound_device_id", None)
    for item in (bound, *near):
        device = item.device if isinstance(item, Tensor) else item
        if isinstance(device, torch.device) and device.type == "cuda" and device.index is not None:
            return device
    return torch.device("cuda", torch.cuda.current_device())


def gathered(x: Tensor, groups: Groups) -> Tensor:
    """Every rank's `x` along a new first axis, in the order in which a mesh shards."""
    stack = x.contiguous().unsqueeze(0)
    for group in reversed(groups):
        out = stack.new_empty(dist.get_world_size(group), *stack.shape)
        if stack.numel() > 0:
            dist.all_gather(list(out), stack, group=group)
        stack = out.flatten(0, 1)
    return stack


class _Sum(torch.autograd.Function):
    """The ranks' sum is one value that all hold, so its gradient is each one's, and no sum. Without
    `adds` this is that transpose, which a second derivative passes through."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, groups: Groups, adds: bool) -> Tensor:
        ctx.transpose = groups, not adds
        total = x.clone(memory_format=torch.contiguous_format)
        for group in groups if adds else ():
            dist.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        return summed(upstream, *ctx.transpose), None, None


def summed(x: Tensor, groups: Groups, adds: bool = True) -> Tensor:
    return _Sum.apply(x, groups, adds)  # type: ignore[no-any-return, no-untyped-call]
