"""Dense and sampled convolution of NumPy arrays, and its gradients."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np
import numpy.typing as npt

from ksubset import _arrays, _checks, _conv_backends, _native, _seeds
from ksubset._arrays import FloatArray
from ksubset._conv_backends import conv2d_backends
from ksubset._products import Sampling
from ksubset._seeds import Seed

__all__ = [
    "Picks",
    "conv2d",
    "conv2d_backends",
    "conv2d_grad_bias",
    "conv2d_grad_input",
    "conv2d_grad_weight",
]

Pair: TypeAlias = int | Sequence[int]
Padding: TypeAlias = Pair | Literal["same", "valid"]
Layout: TypeAlias = Literal["nchw", "nhwc"]

_FORWARD, _GRAD_INPUT, _GRAD_WEIGHT = range(3)


@dataclass(eq=False)
class Picks:
    """Pass one as `picks`, and a sampled call leaves here what it picked.

    `index` has a row for each group, or one for the batch. It counts from the start of the group,
    ascends, and pads a short row with -1. `scale` is what each slice was multiplied by.
    """

    index: npt.NDArray[np.int64] = field(default_factory=lambda: np.empty((0, 0), np.int64))
    scale: FloatArray = field(default_factory=lambda: np.empty((0, 0)))


Picks.__module__ = "ksubset"


def conv2d(
    x: npt.ArrayLike,
    w: npt.ArrayLike,
    bias: npt.ArrayLike | None = None,
    stride: Pair = 1,
    padding: Padding = 0,
    dilation: Pair = 1,
    groups: int = 1,
    layout: Layout = "nchw",
    *,
    sampling: Sampling | None = None,
    seed: Seed = None,
    picks: Picks | None = None,
    backend: str = "auto",
    threads: int = 1,
) -> FloatArray:
    """What torch's conv2d gives. `x` and the result have the axes of `layout`; `w` is always OIHW.

    With `sampling`, only a sample of each group's input channels is summed. The result has the
    common dtype of `x` and `w`. `conv2d_backends` lists the back ends.
    """
    call = _Call("conv2d", stride, padding, dilation, groups, layout)
    x, w = call.images("x", x), call.array("w", w)
    if bias is not None:
        bias = _arrays.floats("conv2d", "bias", bias).astype(np.float64)
        if bias.shape != w.shape[:1]:
            raise ValueError(
                f"conv2d: bias is {bias.shape} and w is {w.shape}, but bias must be {w.shape[:1]}"
            )
    x = call.extended(x, call.fit_padding(w.shape))
    shape = call.output_shape(x.shape, w.shape)
    return call.run(_FORWARD, x, w, bias, shape, sampling, seed, picks, backend, threads)


def conv2d_grad_input(
    grad_output: npt.ArrayLike,
    w: npt.ArrayLike,
    input_shape: Sequence[int],
    stride: Pair = 1,
    padding: Padding = 0,
    dilation: Pair = 1,
    groups: int = 1,
    layout: Layout = "nchw",
    *,
    sampling: Sampling | None = None,
    seed: Seed = None,
    picks: Picks | None = None,
    backend: str = "auto",
    threads: int = 1,
) -> FloatArray:
    """The gradient of `conv2d` for an `x` of `input_shape`. It samples the output channels."""
    call = _Call("conv2d_grad_input", stride, padding, dilation, groups, layout)
    grad_output, w = call.images("grad_output", grad_output), call.array("w", w)
    batch, channels, height, width = call.image_sizes("input_shape", input_shape)
    below, right = call.fit_padding(w.shape)
    shape = batch, channels, height + below, width + right
    call.output_shape(shape, w.shape)
    grad = call.run(
        _GRAD_INPUT, grad_output, w, None, shape, sampling, seed, picks, backend, threads
    )
    if below or right:
        return (
            grad[:, :height, :width] if call.channels_last else grad[..., :height, :width]
        ).copy()
    return grad


def conv2d_grad_weight(
    x: npt.ArrayLike,
    grad_output: npt.ArrayLike,
    weight_shape: Sequence[int],
    stride: Pair = 1,
    padding: Padding = 0,
    dilation: Pair = 1,
    groups: int = 1,
    layout: Layout = "nchw",
    *,
    sampling: Sampling | None = None,
    seed: Seed = None,
    picks: Picks | None = None,
    backend: str = "auto",
    threads: int = 1,
) -> FloatArray:
    """The gradient of `conv2d` for a `w` of `weight_shape`. It samples the images of the batch."""
    call = _Call("conv2d_grad_weight", stride, padding, dilation, groups, layout)
    x, grad_output = call.images("x", x), call.images("grad_output", grad_output)
    shape = call.integers("weight_shape", weight_shape, 4)
    x = call.extended(x, call.fit_padding(shape))
    call.output_shape(x.shape, shape)
    return call.run(
        _GRAD_WEIGHT, x, grad_output, None, shape, sampling, seed, picks, backend, threads
    )


def conv2d_grad_bias(
    grad_output: npt.ArrayLike, layout: Layout = "nchw", *, threads: int = 1
) -> FloatArray:
    """The gradient of `conv2d` for its bias: each channel's sum, taken in float64."""
    call = _Call("conv2d_grad_bias", 1, 0, 1, 1, layout)
    images = call.images("grad_output", grad_output)
    call.check_axes()
    sums = np.empty(images.shape[1])
    wide = images.astype(np.promote_types(images.dtype, np.float32), copy=False)
    _native.conv.grad_bias(_arrays.place(call.function, threads), wide, sums)
    return sums.astype(images.dtype)


class _Call:
    """Checks a call's arguments. The extension sees images as (N, C, H, W) in either layout."""

    def __init__(
        self,
        function: str,
        stride: Pair,
        padding: Padding,
        dilation: Pair,
        groups: int,
        layout: str,
    ) -> None:
        if not isinstance(layout, str) or layout not in ("nchw", "nhwc"):
            raise ValueError(f"{function}: layout is {layout!r}, but must be 'nchw' or 'nhwc'")
        self.function = function
        self.channels_last = layout == "nhwc"
        self.given: list[tuple[str, Sequence[int]]] = []
        self.options = (
            *self._pair("stride", stride),
            *self._pair("padding", 0 if isinstance(padding, str) else padding),
            *self._pair("dilation", dilation),
            self._integer("groups", groups),
        )
        self.same = isinstance(padding, str) and padding != "valid"
        if self.same and (padding != "same" or self.options[:2] != (1, 1)):
            raise ValueError(
                f"{function}: padding is {padding!r}, but must be sizes, 'valid' or, "
                "with a stride of 1, 'same'"
            )

    def fit_padding(self, weight: Sequence[int]) -> tuple[int, int]:
        """Settles "same". Returns the zeros that an even reach needs besides, below and right."""
        if not self.same:
            return 0, 0
        self.check_axes()
        (top, below), (left, right) = (
            divmod(self._integer("padding", max(taps - 1, 0) * max(gap, 0)), 2)
            for taps, gap in zip(weight[2:], self.options[4:6], strict=True)
        )
        self.options = (*self.options[:2], top, left, *self.options[4:])
        return below, right

    def extended(self, images: FloatArray, zeros: tuple[int, int]) -> FloatArray:
        if not any(zeros):
            return images
        batch, channels, height, width = images.shape
        out = np.zeros_like(images, shape=(batch, channels, height + zeros[0], width + zeros[1]))
        out[..., :height, :width] = images
        return out

    def integers(self, name: str, values: Any, count: int) -> tuple[int, ...]:
        if isinstance(values, np.ndarray):
            values = values.tolist()
        if isinstance(values, str) or not isinstance(values, Sequence):
            raise TypeError(f"{self.function}: {name} is {values!r}, but must be {count} integers")
        if len(values) != count:
            raise ValueError(f"{self.function}: {name} is {values}, but must be {count} integers")
        return tuple(self._integer(name, value) for value in values)

    def array(self, name: str, value: npt.ArrayLike) -> FloatArray:
        array = _arrays.floats(self.function, name, value)
        self.given.append((name, array.shape))
        return array

    def images(self, name: str, value: npt.ArrayLike) -> FloatArray:
        array = self.array(name, value)
        return array.transpose(0, 3, 1, 2) if self.channels_last and array.ndim == 4 else array

    def image_sizes(self, name: str, value: Sequence[int]) -> tuple[int, ...]:
        sizes = self.integers(name, value, 4)
        self.given.append((name, sizes))
        return (sizes[0], sizes[3], *sizes[1:3]) if self.channels_last else sizes

    def check_axes(self) -> None:
        if any(len(shape) != 4 for _, shape in self.given):
            raise ValueError(f"{self.function}: {self._shapes()}, but each must have 4 axes")

    def output_shape(self, images: Sequence[int], weight: Sequence[int]) -> Sequence[int]:
        self.check_axes()
        with self._naming_shapes():
            return _native.conv.output_shape(self.function, images, weight, self.options)

    def run(
        self,
        which: int,
        left: FloatArray,
        right: FloatArray,
        bias: FloatArray | None,
        shape: Sequence[int],
        sampling: Sampling | None,
        seed: Seed,
        picks: Picks | None,
        backend: str,
        threads: int,
    ) -> FloatArray:
        function = self.function
        for name, value, kind in (("sampling", sampling, Sampling), ("picks", picks, Picks)):
            if value is not None and not isinstance(value, kind):
                raise TypeError(
                    f"{function}: {name} must be a {kind.__name__}, not {type(value).__name__}"
                )
        if sampling is None and picks is not None:
            raise ValueError(f"{function}: picks is given, but sampling is not")
        chosen, place = _conv_backends.choose(function, backend, threads)
        key = 0 if sampling is None else _seeds.resolve(function, seed)
        dtype = np.promote_types(left.dtype, right.dtype)
        wide = np.promote_types(dtype, np.float32)
        if self.channels_last and which != _GRAD_WEIGHT:
            result = np.empty((shape[0], *shape[2:], shape[1]), wide)
            view = result.transpose(0, 3, 1, 2)
        else:
            result = view = np.empty(shape, wide)
        index = scale = None
        if picks is not None:
            groups = self.options[-1]
            room = (1, len(left)) if which == _GRAD_WEIGHT else (groups, left.shape[1] // groups)
            index, scale = np.empty(room, np.int64), np.empty(room)
        with self._naming_shapes():
            width = _native.conv.convolve(
                function,
                which,
                place,
                chosen,
                left.astype(wide, copy=False),
                right.astype(wide, copy=False),
                bias,
                view,
                self.options,
                None if sampling is None else sampling._native(),
                key,
                index,
                scale,
            )
        if picks is not None and index is not None and scale is not None:
            picks.index, picks.scale = index[:, :width].copy(), scale[:, :width].copy()
        return result.astype(dtype, copy=False)

    def _integer(self, name: str, value: Any) -> int:
        number = _checks.integer(self.function, name, value)
        if abs(number) >= 2**63:
            raise ValueError(f"{self.function}: {name} is {number}, which is out of range")
        return number

    def _pair(self, name: str, value: Any) -> tuple[int, ...]:
        if type(value) is not int and isinstance(value, tuple | list | np.ndarray):
            return self.integers(name, value, 2)
        return (self._integer(name, value),) * 2

    def _shapes(self) -> str:
        return " and ".join(f"{name} is {shape}" for name, shape in self.given)

    @contextmanager
    def _naming_shapes(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            if not self.channels_last:
                raise
            raise ValueError(
                f"{error}. Images are named as (N, C, H, W); as given, {self._shapes()}"
            ) from None
