"""sampled_conv2d and sampled_linear: their arguments, checked and put in one form."""

from typing import Any, Literal, overload

import torch
from torch import Tensor

from ksubset import _native
from ksubset._core import checks
from ksubset._linalg.geometry import checked_geometry
from ksubset._linalg.sampling import Sampling
from ksubset._sampling.options import DESIGNS
from ksubset.torch._core.internals import are_plain
from ksubset.torch._core.random import Seed, draw_state
from ksubset.torch._core.tensors import Layer, layer_operands
from ksubset.torch._linalg.dense import Dense, DenseConv2d
from ksubset.torch._linalg.operators import memory_format_of
from ksubset.torch._linalg.passes import Passes, sampled_product, width

PASSES = "forward", "grad_input", "grad_weight"
WithSample = tuple[Tensor, Tensor, Tensor]


def check_samplings(function: str, *samplings: Sampling | None) -> None:
    for name, sampling in zip(PASSES, samplings, strict=False):
        if sampling is not None:
            checks.instance(function, name, sampling, Sampling, "a ksubset.Sampling or None")


def _mismatch(function: str, input: Tensor, weight: Tensor, why: str) -> ValueError:
    shapes = f"input is {tuple(input.shape)} and weight is {tuple(weight.shape)}"
    return ValueError(f"{function}: {shapes}, but {why}")


def _run(function: str, dense: Dense, layer: Layer, shape: Any, *options: Any) -> Any:
    """The output is given the leading axes in `shape`, if there is one."""
    samplings, (seed, save_memory, return_sample) = options[:3], options[3:]
    check_samplings(function, *samplings)
    items, device = layer[1].shape[1], layer[0].device
    # Whether to draw must not depend on the gradient mode: a checkpoint runs once in each.
    draws = any(s is not None and DESIGNS[s.design]["unbiased"] for s in samplings)
    state = draw_state(device, seed, function) if draws else None
    output, choice = sampled_product(Passes(dense, samplings), layer, state, save_memory)
    output = output if shape is None else output.view(*shape, *output.shape[1:])
    if not return_sample:
        return output
    if choice is None:
        index = torch.arange(items, device=device).repeat(dense.groups, 1)
        return output, index, torch.ones_like(index, dtype=torch.float64)
    slots = width(samplings[0], items)  # without the padding for tensor cores
    return output, choice[0][:, :slots].contiguous(), choice[1][:, :slots].contiguous()


@overload
def sampled_conv2d(*args: Any, return_sample: Literal[True], **options: Any) -> WithSample: ...
@overload
def sampled_conv2d(*args: Any, return_sample: Literal[False] = ..., **options: Any) -> Tensor: ...
def sampled_conv2d(  # type: ignore[misc]
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | tuple[int, ...] = 1,
    padding: int | tuple[int, ...] | str = 0,
    dilation: int | tuple[int, ...] = 1,
    groups: int = 1,
    *,
    forward: Sampling | None = None,
    grad_input: Sampling | None = None,
    grad_weight: Sampling | None = None,
    seed: Seed = None,
    save_memory: bool = True,
    return_sample: bool = False,
) -> Any:
    """`torch.nn.functional.conv2d`, with any of its three passes estimated from a sample.

    forward: samples each group's input channels.
    grad_input: samples each group's output channels.
    grad_weight: samples the batch.
        A gradient left at None is that of what the forward pass computed, through its sample if
        any. With a Sampling it estimates the dense gradient from the full operands, exactly at
        ratio 1. The bias's gradient is always exact.
    seed: an integer or a generator. Left out, torch's generator for the device is used.
    save_memory: sample the batch for grad_weight in the forward pass, by the input's norms alone,
        and keep only that sample. If False, and always for "topk", the whole input is kept and
        the output gradient's norms count too.
    return_sample: return (output, index, scale). The last two have a row for each group, and tell
        which of its channels the forward pass used, in ascending order; unused slots hold -1 and 0.

    Norms leave out pixels that are never read. weights="probe" reads the central pixel.
    """
    function = "sampled_conv2d"
    x, weight, bias = layer_operands(function, (input, weight, bias))
    if x.ndim not in (3, 4) or weight.ndim != 4:
        raise _mismatch(function, input, weight, "input must have 3 or 4 axes, and weight 4")
    x, kernel = x.unsqueeze(0) if x.ndim == 3 else x, (weight.shape[2], weight.shape[3])
    geometry = checked_geometry(function, kernel, stride, padding, dilation, groups)
    groups, (below, right) = geometry[3:]
    x = torch.nn.functional.pad(x, (0, right, 0, below)) if below or right else x
    if are_plain((x, weight)):
        _native.linalg.output_shape(function, x.shape, weight.shape, geometry.numbers())
    elif x.shape[1] != weight.shape[1] * groups:  # Sizes may be symbolic. torch checks the rest.
        raise _mismatch(function, input, weight, f"their channels differ at groups = {groups}")
    image, formats = (x.shape[2], x.shape[3]), (memory_format_of(x), memory_format_of(weight))
    dense = DenseConv2d(groups, image=image, kernel=kernel, steps=geometry[:3], formats=formats)
    options = forward, grad_input, grad_weight, seed, save_memory, return_sample
    return _run(function, dense, (x, weight, bias), () if input.ndim == 3 else None, *options)


@overload
def sampled_linear(*args: Any, return_sample: Literal[True], **options: Any) -> WithSample: ...
@overload
def sampled_linear(*args: Any, return_sample: Literal[False] = ..., **options: Any) -> Tensor: ...
def sampled_linear(  # type: ignore[misc]
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    forward: Sampling | None = None,
    grad_input: Sampling | None = None,
    grad_weight: Sampling | None = None,
    seed: Seed = None,
    save_memory: bool = True,
    return_sample: bool = False,
) -> Any:
    """`torch.nn.functional.linear`, with the options of `sampled_conv2d`.

    `forward` samples the input features, `grad_input` the output features, and `grad_weight` the
    rows: all the leading axes of `input` taken together. weights="probe" reads the middle row, or
    for the weight's gradient the middle feature.
    """
    x, weight, bias = layer_operands("sampled_linear", (input, weight, bias))
    if x.ndim == 0 or weight.ndim != 2 or x.shape[-1] != weight.shape[1]:
        why = "they must be (..., features) and (outputs, features)"
        raise _mismatch("sampled_linear", input, weight, why)
    shape = None if x.ndim == 2 else x.shape[:-1]
    x = x.flatten(0, -2) if x.ndim > 1 else x.unsqueeze(0)
    options = forward, grad_input, grad_weight, seed, save_memory, return_sample
    return _run("sampled_linear", Dense(), (x, weight, bias), shape, *options)
