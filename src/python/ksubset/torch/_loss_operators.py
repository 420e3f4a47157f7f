"""The top-k losses and their derivatives as operators.

The forward operator also returns a state, of O(k) numbers a row, from which the gradient is one
pass over the scores. An empty state stands for none, and the backward operator then makes its own.
Its doubles are held as int64, so that saved-tensor hooks which compress floats leave it alone.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from ksubset import _native
from ksubset.torch._loss_batching import Fold, map_batch
from ksubset.torch._operator import Operator
from ksubset.torch._tensors import check_floats, column, empty_rows_like, launch, rows

# What all three take after their own tensors, and call `problem`. `tau_tensor` overrides `tau`.
_PROBLEM = (
    "Tensor target, Tensor? weight, Tensor? rank_weight, Tensor? tau_tensor, "
    "str kind, int k, float tau, float alpha, int ignore_index, str reduction"
)


def check_constant(function: str, name: str, value: Tensor) -> None:
    check_floats(function, name, value)
    if wants_gradient(value):
        raise ValueError(
            f"{function}: {name} requires grad, but the loss is differentiable in scores alone"
        )


@functools.lru_cache(maxsize=64)
def _state_sizes(kind: str, k: int) -> tuple[int, int]:
    """The doubles in a state of no rows, and those that each row adds."""
    fixed = _native.loss_state_size(0, kind, k)
    return fixed, _native.loss_state_size(1, kind, k) - fixed


class _TopkLoss(Operator):
    name = "topk_loss"
    schema = f"(Tensor scores, {_PROBLEM}, ScalarType dtype, bool save) -> (Tensor, Tensor)"

    def allocate(self, scores: Tensor, target: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
        _, _, _, kind, k, _, _, _, reduction, dtype, save = rest
        fixed, per_row = _state_sizes(kind, k) if save else (0, 0)
        return (
            scores.new_empty(target.shape if reduction == "none" else (), dtype=dtype),
            scores.new_empty(fixed + per_row * target.numel(), dtype=torch.int64),
        )

    def compute(self, outputs: Any, scores: Tensor, target: Tensor, *rest: Any) -> None:
        loss, state = outputs
        weight, rank_weight, tau_tensor, *options, _, save = rest
        launch(
            _native.topk_loss,
            scores,
            rows(scores, 1),
            column(target),
            column(weight),
            column(rank_weight),
            column(tau_tensor),
            to_dlpack(loss),
            to_dlpack(state) if save else None,
            _native.loss_options(*options),
        )

    def run_registered(self, *args: Any) -> Any:
        # The kernel leaves part of the state unwritten, but an operator's outputs must repeat.
        outputs = self.allocate(*args)
        outputs[1].zero_()
        self.compute(outputs, *args)
        return outputs

    def keep(self, ctx: Any, outputs: Any) -> tuple[Tensor, ...]:
        ctx.mark_non_differentiable(outputs[1])
        ctx.set_materialize_grads(False)
        return (outputs[1],)

    def backward(self, grads: Any, kept: Any, scores: Tensor, *rest: Any) -> tuple[Any, ...]:
        if grads[0] is None:
            return ()
        return (topk_loss_backward(scores, grads[0], kept[0], *rest[:-2]),)

    def batch(self, size: int, dims: Sequence[int | None], *args: Any) -> tuple[Any, Any]:
        scores, *problem, dtype, _ = args
        # A batched tensor does not show that it requires grad until it is unwrapped.
        for name, value in zip(("weight", "rank_weight", "tau"), problem[1:4], strict=True):
            if value is not None:
                check_constant("vmap of a top-k loss", name, value)
        if not Fold.fits(dims[1:]):
            return map_batch(self, size, dims, args)
        fold = Fold(size, dims[1], problem)
        scores = fold.scores(scores, dims[0])
        wide = torch.promote_types(dtype, torch.float32)
        losses, _ = self(scores, *fold.problem, wide, wants_gradient(scores))
        no_state = scores.new_empty(0, dtype=torch.int64)
        return (fold.reduce(losses).to(dtype), no_state), (0, None)


class _TopkLossBackward(Operator):
    name = "topk_loss_backward"
    schema = f"(Tensor scores, Tensor upstream, Tensor state, {_PROBLEM}) -> Tensor"

    def allocate(self, scores: Tensor, *rest: Any) -> Tensor:
        return empty_rows_like(scores, 1)

    def compute(
        self, gradient: Tensor, scores: Tensor, upstream: Tensor, state: Tensor, *problem: Any
    ) -> None:
        if state.numel() == 0:
            _, state = topk_loss.run_registered(scores, *problem, scores.dtype, True)
        _, _, rank_weight, _, *options = problem
        launch(
            _native.topk_loss_backward,
            scores,
            rows(scores, 1),
            column(rank_weight),
            to_dlpack(state),
            column(upstream),
            to_dlpack(gradient),
            _native.loss_options(*options),
        )

    def backward(
        self, grads: Any, kept: Any, scores: Tensor, upstream: Tensor, _: Tensor, *problem: Any
    ) -> tuple[Any, ...]:
        return tuple(topk_loss_double_backward(scores, upstream, grads[0], *problem))

    def batch(self, size: int, dims: Sequence[int | None], *args: Any) -> tuple[Any, Any]:
        scores, upstream, _, *problem = args
        if not Fold.fits(dims[3:]):
            return map_batch(self, size, dims, args)
        fold = Fold(size, dims[3], problem)
        no_state = scores.new_empty(0, dtype=torch.int64)
        gradient = self(
            fold.scores(scores, dims[0]), fold.upstream(upstream, dims[1]), no_state, *fold.problem
        )
        return fold.unfold(gradient), 0


class _TopkLossDoubleBackward(Operator):
    name = "topk_loss_double_backward"
    schema = f"(Tensor scores, Tensor upstream, Tensor tangent, {_PROBLEM}) -> (Tensor, Tensor)"

    def allocate(self, scores: Tensor, upstream: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
        return empty_rows_like(scores, 1), upstream.new_empty(upstream.shape)

    def compute(
        self, outputs: Any, scores: Tensor, upstream: Tensor, tangent: Tensor, *problem: Any
    ) -> None:
        launch(
            _native.topk_loss_double_backward,
            scores,
            rows(scores, 1),
            *map(column, problem[:4]),
            column(upstream),
            rows(tangent, 1),
            *map(to_dlpack, outputs),
            _native.loss_options(*problem[4:]),
        )

    def batch(self, size: int, dims: Sequence[int | None], *args: Any) -> tuple[Any, Any]:
        scores, upstream, tangent, *problem = args
        if not Fold.fits(dims[3:]):
            return map_batch(self, size, dims, args)
        fold = Fold(size, dims[3], problem)
        gradient, along = self(
            fold.scores(scores, dims[0]),
            fold.upstream(upstream, dims[1]),
            fold.scores(tangent, dims[2]),
            *fold.problem,
        )
        return (fold.unfold(gradient), fold.reduce(along).to(upstream.dtype)), 0


def wants_gradient(scores: Tensor) -> bool:
    return scores.requires_grad and torch.is_grad_enabled()


topk_loss = _TopkLoss()
topk_loss_backward = _TopkLossBackward()
topk_loss_double_backward = _TopkLossDoubleBackward()
