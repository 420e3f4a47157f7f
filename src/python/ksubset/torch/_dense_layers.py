"""torch's dense calls for the three passes of a layer, which sampled operands are handed to."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

Pair = tuple[int, int]


@dataclass(frozen=True)
class DenseLinear:
    """On activations with two axes."""

    groups: int = 1

    def window(self) -> list[int] | None:
        return None

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return functional.linear(x, weight, bias)

    def grad_input(self, grad: Tensor, weight: Tensor) -> Tensor:
        return grad @ weight

    def grad_weight(self, x: Tensor, grad: Tensor) -> Tensor:
        return grad.t() @ x

    def grad_bias(self, grad: Tensor) -> Tensor:
        return grad.sum(0)


@dataclass(frozen=True)
class DenseConv2d:
    """All of a convolution that sampling leaves as it is."""

    image: Pair
    kernel: Pair
    stride: Pair
    padding: Pair
    dilation: Pair
    groups: int
    input_format: torch.memory_format
    weight_format: torch.memory_format

    def window(self) -> list[int] | None:
        return [*self.kernel, *self.stride, *self.padding, *self.dilation]

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return torch.conv2d(x, weight, bias, self.stride, self.padding, self.dilation, self.groups)

    def grad_input(self, grad: Tensor, weight: Tensor) -> Tensor:
        shape = (grad.shape[0], weight.shape[1] * self.groups, *self.image)
        return self._backward(grad, _unread(grad, shape, self.input_format), weight, 0)

    def grad_weight(self, x: Tensor, grad: Tensor) -> Tensor:
        shape = (grad.shape[1], x.shape[1] // self.groups, *self.kernel)
        return self._backward(grad, x, _unread(grad, shape, self.weight_format), 1)

    def grad_bias(self, grad: Tensor) -> Tensor:
        return grad.sum((0, 2, 3))

    def _backward(self, grad: Tensor, x: Tensor, weight: Tensor, wanted: int) -> Tensor:
        geometry = self.stride, self.padding, self.dilation, False, (0, 0), self.groups
        mask = (wanted == 0, wanted == 1, False)
        grads = torch.ops.aten.convolution_backward.default(grad, x, weight, None, *geometry, mask)
        result: Tensor = grads[wanted]
        return result


def _unread(like: Tensor, shape: tuple[int, ...], memory_format: torch.memory_format) -> Tensor:
    """An operand of which torch needs the shape and format alone. It would copy an expanded one."""
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=memory_format)


Dense = DenseLinear | DenseConv2d
