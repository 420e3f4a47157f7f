"""The three losses under one signature, which is also that of `oracle.loss`."""

import pytest
import torch

import ksubset.torch as kt
from oracle import RANK_WEIGHT

every_kind = pytest.mark.parametrize("kind", ["smooth", "hard", "cross_entropy"])
every_reduction = pytest.mark.parametrize("reduction", ["none", "sum", "mean"])


def loss(kind, scores, target, k=3, tau=1.0, alpha=1.0, **options):
    if kind == "smooth":
        return kt.smooth_topk_loss(scores, target, k, tau=tau, alpha=alpha, **options)
    if kind == "hard":
        return kt.hard_topk_loss(scores, target, k, alpha=alpha, **options)
    return kt.topk_cross_entropy(scores, target, RANK_WEIGHT, tau=tau, **options)


def problem(shape, device, dtype=torch.float64):
    """Random scores that require grad, and labels for them."""
    scores = (2 * torch.randn(shape)).to(device, dtype).requires_grad_()
    axis = min(1, len(shape) - 1)
    return scores, torch.randint(shape[axis], shape[:axis] + shape[axis + 1 :]).to(device)


def with_gradient(function, scores, *args, **options):
    """The value, and the gradient for an upstream that differs from element to element."""
    value = function(scores, *args, **options)
    upstream = 1 + torch.arange(value.numel(), device=value.device).reshape(value.shape) % 4 / 2
    return value.detach(), torch.autograd.grad(value, scores, upstream.to(value.dtype))[0]
