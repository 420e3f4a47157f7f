"""One sampled product for both kinds of layer and all three passes: choose, gather, dense call.

The C++ code chooses and gathers, but a pass is put in order here, since its dense call and its
gradients are torch's. This file also counts a pass's slots, as sizes may be symbolic.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ksubset._linalg.geometry import FORWARD, GRAD_INPUT, GRAD_WEIGHT
from ksubset._linalg.sampling import Sampling
from ksubset._sampling.options import DESIGNS, kept
from ksubset.torch._core.internals import are_plain, wants_gradient
from ksubset.torch._core.random import is_capturing
from ksubset.torch._core.tensors import Layer
from ksubset.torch._linalg import operators
from ksubset.torch._linalg.dense import Dense

Choice = tuple[Tensor, ...]  # index, scale, and each operand's part of the scale


def _drops_any(sampling: Sampling | None, n: int) -> bool:
    return sampling is not None and sampling.min_k < n and sampling.ratio != 1


def _size_varies(sampling: Sampling) -> bool:
    return sampling.ratio is None or not DESIGNS[sampling.design]["fixed_size"]


def width(sampling: Any, items: int) -> int:
    """The most slots that a group's sample can fill."""
    return items if _size_varies(sampling) else max(kept(items, sampling.ratio, sampling.min_k), 1)


def _has_tensor_cores(x: Tensor) -> bool:
    return x.is_cuda


def _padded(slots: int, items: int, stage: int, x: Tensor) -> int:
    """Tensor cores want channels in multiples of 16 bytes. Empty slots are gathered as zeros."""
    step = 16 // x.element_size() if stage != GRAD_WEIGHT and _has_tensor_cores(x) else 1
    return slots if step == 1 else min((slots + step - 1) // step * step, items)


def _gather(x: Tensor, index: Tensor, scale: Tensor, stage: int, operand: int) -> Any:
    axis, group_axis = operators.AXES[stage][operand]
    size = index.numel() if axis == group_axis else index.shape[1]
    return operators.gather_slices(x, index, scale, size, axis, group_axis, True, False)


@dataclass(frozen=True)
class Passes:
    dense: Dense
    samplings: tuple[Any, Any, Any]  # each pass's Sampling, or None

    def _items(self, stage: int, first: Tensor) -> int:
        return first.shape[0] if stage == GRAD_WEIGHT else first.shape[1] // self.dense.groups

    def _options(self, stage: int, first: Tensor) -> tuple[Any, ...]:
        """What the operators that choose take after their tensors."""
        sampling, items = self.samplings[stage], self._items(stage, first)
        slots = _padded(width(sampling, items), items, stage, first)
        return slots, stage, self.dense.groups, self.dense.window(), *sampling._fields()

    def choose(self, stage: int, first: Tensor, second: Any, state: Any) -> Choice:
        choice: Choice = operators.choose_slices(first, second, state, *self._options(stage, first))
        index, varies = choice[0], _size_varies(self.samplings[stage])
        # In a tracer, or while a graph is captured, shapes must not depend on values.
        if varies and are_plain((index,)) and not is_capturing(index.device):
            slots = _padded(max(int((index >= 0).sum(1).max()), 1), index.shape[1], stage, first)
            return tuple(part[:, :slots].contiguous() for part in choice)
        return choice

    def sample(self, stage: int, first: Any, second: Any, state: Any, bias: Any = None) -> Any:
        """The operands of a pass's dense call, which must come next, and its choice unless it keeps
        everything. `bias` is that call's, and may make autograd keep the operands."""
        if not _drops_any(self.samplings[stage], self._items(stage, first)):
            return first, second, None
        if _size_varies(self.samplings[stage]):
            choice = index, _, one, other = self.choose(stage, first, second, state)
            first = _gather(first, index, one, stage, 0)
            return first, _gather(second, index, other, stage, 1), choice
        tensors = first, second, state, bias
        brief = first.is_cpu and are_plain(tensors) and not any(map(wants_gradient, tensors))
        call: Any = operators.sample_into_scratch if brief else operators.sample_operands
        outputs = call(first, second, state, *self._options(stage, first))
        return outputs[0], outputs[1], tuple(outputs[2:])


def _spoilt_by(grad: Tensor, index: Tensor, scale: Tensor) -> Choice:
    """A sample drawn before `grad` existed, with NaN scales if any of `grad` is not finite."""
    # A sum could overflow, and aminmax copies what is not contiguous.
    zero_or_nan = 0 * grad.detach().amin() + 0 * grad.detach().amax()
    # An empty slot is given item 0, which meets zeros, so that an empty sample is spoilt too.
    return index.clamp(min=0), scale + zero_or_nan


def _refuse_second_derivative(_: Tensor) -> None:
    raise RuntimeError(
        "ksubset: a gradient sampled by grad_input or grad_weight cannot be differentiated, since "
        "the second pass would use the same sample and be biased. Leave that option at None, or "
        "call eval() on the layer"
    )


def _guarded(gradient: Tensor, choice: Choice | None) -> Tensor:
    """`gradient`, which raises when it is differentiated if it was estimated from `choice`."""
    if choice is not None and not torch.compiler.is_compiling() and gradient.requires_grad:
        gradient.register_hook(_refuse_second_derivative)
    return gradient


class _EstimatedGradients(torch.autograd.Function):
    """The dense call on `few_x` and `few_weight` if the forward pass was sampled, and otherwise on
    `x` and `weight`. A gradient with no Sampling goes to the operand that was used, and one with a
    Sampling to the full one. `batch` is a sample of `x` for the weight's; `index` names its items,
    and `scale` is what they leave for the output's gradient to be multiplied by.

    All that is saved is an input, so the gradients that drop nothing can be differentiated too.
    """

    @staticmethod
    def forward(ctx: Any, plan: Passes, x: Any, weight: Any, bias: Any, *rest: Any) -> Tensor:
        few_x, few_weight, batch, index, scale, state = rest
        ctx.plan, ctx.sampled_forward = plan, few_x is not None
        used_x, used_weight = (few_x, few_weight) if ctx.sampled_forward else (x, weight)
        weight = used_weight if plan.samplings[GRAD_INPUT] is None else weight
        x = used_x if plan.samplings[GRAD_WEIGHT] is None else x if batch is None else batch
        needed = weight if ctx.needs_input_grad[1] else None, x if ctx.needs_input_grad[2] else None
        ctx.save_for_backward(*needed, index, scale, state)
        return plan.dense.forward(used_x, used_weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        weight, x, index, scale, state = ctx.saved_tensors
        plan, dense = ctx.plan, ctx.plan.dense
        grads: list[Tensor | None] = [None] * 10
        # Where the argument stands that a pass's gradient goes to.
        at = [i + 3 * (ctx.sampled_forward and plan.samplings[i] is None) for i in range(3)]
        if weight is not None:
            few_grad, weight, choice = plan.sample(GRAD_INPUT, grad, weight, state)
            grads[at[GRAD_INPUT]] = _guarded(dense.grad_input(few_grad, weight), choice)
        if x is not None:
            if index is None:
                x, few_grad, choice = plan.sample(GRAD_WEIGHT, x, grad, state)
            else:
                reads_all = plan.samplings[GRAD_WEIGHT].weights == "both"
                choice = _spoilt_by(grad, index, scale) if reads_all else (index, scale)
                few_grad = _gather(grad, choice[0], choice[1], GRAD_WEIGHT, 1)
            grads[at[GRAD_WEIGHT]] = _guarded(dense.grad_weight(x, few_grad), choice)
        if ctx.needs_input_grad[3]:
            grads[3] = grad.sum((0, *range(2, grad.ndim)))
        return tuple(grads)


def sampled_product(plan: Passes, layer: Layer, state: Any, save_memory: bool) -> tuple[Any, Any]:
    """The layer's output, and the forward pass's choice unless that kept everything."""
    (x, weight, bias), dense, (_, grad_input, grad_weight) = layer, plan.dense, plan.samplings
    if x.numel() == 0 or weight.numel() == 0:
        return dense.forward(x, weight, bias), None
    few_x, few_weight, choice = plan.sample(FORWARD, x, weight, state, bias)

    samples_input = _drops_any(grad_input, weight.shape[0] // dense.groups)
    samples_weight = _drops_any(grad_weight, x.shape[0])
    # After an exact forward pass, a gradient that keeps everything is autograd's own.
    if not (x.requires_grad and (samples_input or choice is not None)):
        grad_input = None
    if not (weight.requires_grad and (samples_weight or choice is not None)):
        grad_weight = None
    if not torch.is_grad_enabled() or (grad_input is None and grad_weight is None):
        return dense.forward(few_x, few_weight, bias), choice

    if choice is None and state is not None and torch.compiler.is_compiling():
        # The compiler may move a draw that the output does not need to the backward graph, or put
        # it in both, and the two operands would then be gathered by different samples.
        zeros = operators.zeros_after(state, weight.shape[0], weight.dtype)
        bias = zeros if bias is None else bias + zeros

    plan, batch, index, scale = Passes(dense, (None, grad_input, grad_weight)), None, None, None
    # Any probabilities that are positive wherever `x` is not 0 keep a random design unbiased, so
    # the batch can be sampled now. Top-k has no such guarantee, and waits for the gradient's norms.
    traits = DESIGNS[grad_weight.design] if grad_weight is not None and samples_weight else None
    if save_memory and traits is not None and (traits["unbiased"] or not traits["uses_weights"]):
        index, _, x_scale, scale = plan.choose(GRAD_WEIGHT, x, None, state)
        batch = _gather(x, index, x_scale, GRAD_WEIGHT, 0)
    few = (None, None) if choice is None else (few_x, few_weight)
    inputs = x, weight, bias, *few, batch, index, scale, state
    return _EstimatedGradients.apply(plan, *inputs), choice  # type: ignore[no-untyped-call]
