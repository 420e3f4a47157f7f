"""Choosing slices of a product's operands, and moving them, as operators."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from ksubset import _native
from ksubset.torch._operator import Operator
from ksubset.torch._tensors import launch

# The passes, numbered as the extension numbers them.
FORWARD, GRAD_INPUT, GRAD_WEIGHT = range(3)


def memory_format_of(x: Tensor) -> torch.memory_format:
    """The format that a four-dimensional `x` is nearer to, cropped or not."""
    return torch.channels_last if 0 < x.stride(1) < x.stride(3) else torch.contiguous_format


def _readable(x: Tensor) -> object:
    """Vector code needs an axis of stride 1, which the expanded gradient of a sum lacks."""
    return to_dlpack(x if 1 in x.stride() else x.contiguous())


class _SliceOperator(Operator):
    def batch(self, size: int, dims: Sequence[int | None], *args: Any) -> tuple[Any, Any]:
        """Each member of the batch has a sample of its own, so they go one by one."""
        results = [
            self(
                *(
                    arg.select(dim, member) if isinstance(dim, int) else arg
                    for arg, dim in zip(args, dims, strict=True)
                )
            )
            for member in range(size)
        ]
        if isinstance(results[0], Tensor):
            return torch.stack(results), 0
        return tuple(torch.stack(parts) for parts in zip(*results, strict=True)), (0, 0)


class _ChooseSlices(_SliceOperator):
    """Index and scale, with `slots` for each group. `window` is None for a linear layer."""

    name = "choose_slices"
    schema = (
        "(Tensor first, Tensor? second, Tensor? state, SymInt slots, int stage, int groups, "
        "SymInt[]? window, str design, float ratio, float? share, int min_k, float epsilon, "
        "str weights, bool scaled) -> (Tensor, Tensor)"
    )

    def allocate(
        self, first: Tensor, second: Any, state: Any, slots: int, stage: int, groups: int, *_: Any
    ) -> tuple[Tensor, Tensor]:
        shape = (1 if stage == GRAD_WEIGHT else groups, slots)
        return first.new_empty(shape, dtype=torch.int64), first.new_empty(shape, dtype=torch.double)

    def compute(
        self,
        outputs: Any,
        first: Tensor,
        second: Tensor | None,
        state: Tensor | None,
        slots: int,
        stage: int,
        groups: int,
        window: Sequence[int] | None,
        *fields: Any,
    ) -> None:
        arrays = (
            _readable(first),
            None if second is None else _readable(second),
            None if state is None else to_dlpack(state.contiguous()),
            *map(to_dlpack, outputs),
        )
        sampling = _native.products.sampling(*fields)
        launch(_native.products.choose_slices, first, *arrays, stage, groups, window, sampling)


class _GatherSlices(_SliceOperator):
    """The slices of `x` that `index` names or, with `back`, the adjoint. `size` is the result's
    length along `axis`; a group is a run of `group_axis`."""

    name = "gather_slices"
    schema = (
        "(Tensor x, Tensor index, Tensor scale, SymInt size, int axis, int group_axis, "
        "bool scaled, bool back) -> Tensor"
    )

    def allocate(self, x: Tensor, index: Any, scale: Any, size: int, axis: int, *_: Any) -> Tensor:
        shape = list(x.shape)
        shape[axis] = size
        if x.ndim == 4:
            return torch.empty(
                shape, dtype=x.dtype, device=x.device, memory_format=memory_format_of(x)
            )
        if x.ndim == 2 and 0 < x.stride(0) < x.stride(1):
            return x.new_empty_strided(shape, (1, shape[0]))
        return x.new_empty(shape)

    def compute(
        self, out: Tensor, x: Tensor, index: Tensor, scale: Tensor, size: int, *options: Any
    ) -> None:
        arrays = map(to_dlpack, (index.contiguous(), scale.contiguous(), out))
        launch(_native.products.gather_slices, x, _readable(x), *arrays, *options)

    def _function(self, base: type, run: Callable[..., Any]) -> Any:
        """Operator's own would save `x`, and so hold all the activations that were not sampled."""

        def forward(ctx: Any, x: Tensor, index: Tensor, scale: Tensor, *options: Any) -> Any:
            _, axis, group_axis, scaled, back = options
            ctx.set_materialize_grads(False)
            ctx.save_for_backward(index, scale)
            ctx.adjoint = x.shape[axis], axis, group_axis, scaled, not back
            return run(x, index, scale, *options)

        def backward(ctx: Any, grad: Tensor | None) -> tuple[Any, ...]:
            moved = None if grad is None else self(grad, *ctx.saved_tensors, *ctx.adjoint)
            return moved, *(None,) * 7

        function = super()._function(base, run)
        function.forward, function.backward = staticmethod(forward), staticmethod(backward)
        return function


choose_slices = _ChooseSlices()
gather_slices = _GatherSlices()
