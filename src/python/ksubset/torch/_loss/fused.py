"""A loss together with the linear layer that makes its scores: its checks and its operators."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ksubset._core import checks
from ksubset.torch._core import fsdp
from ksubset.torch._core.internals import may_overwrite_saved, uncompiled, wants_gradient
from ksubset.torch._core.operator import Operator, one_by_one, save_state
from ksubset.torch._core.tensors import Layer, is_dtensor, layer_operands, result_dtype
from ksubset.torch._loss.chunks import ByRows, Problem, plan, rows_will_do
from ksubset.torch._loss.interface import flattened
from ksubset.torch._loss.parts import Collective


class Chunking(NamedTuple):
    softcap: float | None
    chunks: int | None


class Unchecked(NamedTuple):
    """A loss's own arguments. `call(layer)` checks them, once the layer has been gathered."""

    call: Callable[[Layer], Any]
    tensors: Sequence[Any]  # of which any may be a DTensor
    rows: Sequence[int] | None


def checked_chunking(function: str, softcap: Any, chunks: Any) -> Chunking:
    if chunks is not None and (chunks := checks.integer(function, "chunks", chunks)) < 1:
        raise checks.invalid(function, "chunks", chunks, "at least 1")
    if (
        softcap is not None
        and not 0 < (softcap := checks.real(function, "softcap", softcap)) < math.inf
    ):
        raise checks.invalid(function, "softcap", softcap, "finite and above 0")
    return Chunking(softcap, chunks)


def _narrowed(x: Any, dtype: torch.dtype) -> Any:
    return x.to(dtype) if isinstance(x, Tensor) and x.dtype is torch.float32 else x


def checked_layer(function: str, layer: Layer) -> Layer:
    x, matrix, bias = layer
    if isinstance(x, Tensor) and x.dtype in (torch.float16, torch.bfloat16):
        # They come from autocast, which may have ended with the model's forward pass.
        matrix, bias = _narrowed(matrix, x.dtype), _narrowed(bias, x.dtype)
    layer = x, matrix, _ = layer_operands(function, (x, matrix, bias), "linear_")
    if x.ndim == 0 or matrix.ndim != 2 or matrix.shape[1] != x.shape[-1]:
        raise ValueError(
            f"{function}: input has shape {tuple(x.shape)} and linear_weight "
            f"{tuple(matrix.shape)}, but they must be (..., features) and (classes, features)"
        )
    return layer


class FusedLoss:
    """The operators `name` and its backward, for a `FusedCall` whose fields have this schema."""

    def __init__(self, name: str, call_type: Callable[..., Any], schema: str) -> None:
        self._call_type = call_type
        problem = (
            f"Tensor input, Tensor linear_weight, Tensor? linear_bias, {schema}, "
            "float? softcap, bool by_rows, int chunks, bool[] wanted, ScalarType dtype"
        )
        self._loss = Operator(
            f"{name}({problem}) -> (Tensor, Tensor, Tensor, Tensor)",
            self._allocate,
            self._forward,
            self._gradients,
            save=save_state,
            batch=one_by_one,
        )
        self._loss_backward = Operator(
            f"{name}_backward(Tensor upstream, Tensor state0, Tensor state1, Tensor state2, "
            f"{problem}) -> (Tensor, Tensor, Tensor)",
            lambda *args: self._empty_gradients(*args[4:]),
            self._backward,
            upstreams=3,
            batch=one_by_one,
        )

    def __call__(
        self, function: str, how: Chunking, layer: Layer, own: Unchecked, dtype: Any = None
    ) -> Tensor:
        distributed = any(is_dtensor(x) for x in (*layer, *own.tensors))
        if distributed or (not torch.compiler.is_compiling() and fsdp.units()):
            run = uncompiled(self._distributed, "a loss of DTensors runs outside the graph")
            return run(function, how, layer, own, dtype)  # type: ignore[no-any-return]
        layer = checked_layer(function, layer)
        return self._plain(how, layer, own.call(layer), None, dtype or result_dtype(layer[0]))

    def _distributed(
        self, function: str, how: Chunking, layer: Layer, own: Unchecked, wanted: Any
    ) -> Tensor:
        from ksubset.torch._core import dtensors
        from ksubset.torch._loss import dtensor

        def run(input: Tensor, weight: Tensor, bias: Tensor | None, dtype: Any) -> Any:
            plain = isinstance(input, Tensor) and not is_dtensor(input)
            input = dtensors.waited(input) if plain else input
            if plain and is_dtensor(weight):
                input = dtensor.annotated_input(input, weight, own.rows)
            checked = checked_layer(function, (input, weight, bias))
            fused, dtype = functools.partial(self._plain, how), wanted or dtype
            dtype = dtype or result_dtype(checked[0])
            loss = dtensor.linear_loss(function, fused, checked, own.call(checked), dtype)
            return dtensors.whole(loss) if plain else loss

        return fsdp.call_unsharded(function, run, layer)

    def _plain(self, how: Chunking, layer: Layer, call: Any, shards: Any, dtype: Any) -> Tensor:
        """With `shards`, the layer may hold only this rank's classes."""
        (classes, features), shape, call = layer[1].shape, call.rows(), flattened(call)
        rows = call.rows()[0]
        layer = layer[0].reshape(rows, features), layer[1], layer[2]
        wanted = [*map(wants_gradient, layer)]
        if shards is not None and shards.groups:
            method = plan(rows, max(shards.widths), features, False, how.chunks)
            rest = *call, how.softcap, *method, wanted, dtype
            loss: Tensor = self._of_shards(shards, layer, rest)
        else:
            by_rows = rows_will_do(layer[0].dtype, call.reduction, wanted)
            method = plan(rows, classes, features, by_rows, how.chunks)
            loss = self._loss(*layer, *call, how.softcap, *method, wanted, dtype)[0]
        return loss.reshape(shape) if call.reduction == "none" else loss

    def _of_shards(self, shards: Any, layer: Layer, rest: tuple[Any, ...]) -> Any:
        """The input's gradient is this rank's term."""

        def forward(*layer: Any) -> tuple[Tensor, Tensor]:
            loss, *state = self._allocate(*layer, *rest, shards=shards)
            self._problem(layer + rest).method(shards).forward(loss, state)
            return loss, state[0]

        def backward(upstream: Tensor, state: Tensor, *layer: Any) -> Any:
            problem = self._problem(layer + rest)
            out = _wanted(self._empty_gradients(*layer, *rest), problem)
            problem.method(shards).backward(out, upstream, [state])
            return out

        return Collective.apply(forward, backward, *layer)  # type: ignore[no-untyped-call]

    def _problem(self, args: Any) -> Problem:
        return Problem(args[:3], self._call_type(*args[3:-5]), *args[-5:-1])

    def _allocate(self, *args: Any, shards: Any = None) -> tuple[Tensor, ...]:
        problem = self._problem(args)
        call, sizes = problem.call, problem.method(shards).state_sizes()
        loss = args[0].new_empty(call.rows() if call.reduction == "none" else (), dtype=args[-1])
        return loss, *(call.target.new_empty(size) for size in sizes)

    def _forward(self, _: int, loss: Tensor, *args: Any) -> None:
        problem = self._problem(args[3:])
        problem.call.check(len(problem.layer[1]))
        problem.method().forward(loss, args[:3])

    def _backward(self, _: int, *args: Any) -> None:
        """Of three gradients, the upstream, three states and the problem."""
        problem = self._problem(args[7:])
        problem.method().backward(_wanted(args[:3], problem), args[3], args[4:7])

    def _empty_gradients(self, *args: Any) -> tuple[Tensor, ...]:
        """One that is not wanted is empty."""
        operands = self._problem(args).operands()
        return tuple(args[0].new_empty(0 if x is None else x.shape) for x in operands)

    def _gradients(self, upstream: Tensor, *saved: Any) -> tuple[Tensor | None, ...]:
        state, args = saved[:3], saved[3:]
        # Under vmap, a tensor does not show that it requires grad until it is unwrapped.
        wanted = [x is not None and x.requires_grad for x in args[:3]]
        if any(now and not before for now, before in zip(wanted, args[-2], strict=True)):
            args = *args[:-4], False, args[-3], wanted, args[-1]
            with torch.no_grad():
                state = self._loss(*args)[1:]
        method = self._problem(args).method()
        if isinstance(method, ByRows) and may_overwrite_saved((upstream, *state)):
            gradients = method.gradients(state)  # A copy would be the largest allocation of all.
            method.backward(gradients, upstream, state)
            return tuple(gradients)
        return _wanted(self._loss_backward(upstream, *state, *args), self._problem(args))


def _wanted(gradients: Any, problem: Problem) -> tuple[Tensor | None, ...]:
    return tuple(x if on else None for x, on in zip(gradients, problem.wanted, strict=True))
