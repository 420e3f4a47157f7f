"""The samplers as operators. `dim` counts from the end.

The random state is an input, so each is a pure function, which a compiler may run twice or once.
"""

from typing import Any

import torch
from torch import Tensor

from ksubset import _native
from ksubset._core.checks import resized
from ksubset._sampling.options import DESIGNS
from ksubset.torch._core.operator import Dims, Operator, more_rows, one_by_one
from ksubset.torch._core.tensors import empty_rows_like, wide
from ksubset.torch._esp.operators import marginals_backward

_LOGITS = "Tensor state, Tensor x, Tensor? sizes, SymInt k, int dim"


def empty_sample(like: Tensor, shape: Any) -> tuple[Tensor, ...]:
    dtypes = torch.int64, wide(like.dtype), wide(like.dtype)
    return tuple(like.new_empty(shape, dtype=dtype) for dtype in dtypes)


def empty_by_weight(_: Tensor, w: Tensor, counts: Any, k: int, design: str, *rest: Any) -> Any:
    if not DESIGNS[design]["fixed_size"]:  # The minimum is taken here, to leave n symbolic.
        k = torch.sym_min(_native.sampling.width(design, 2**62, int(k)), w.shape[rest[-1]])
    return empty_sample(w, resized(w.shape, rest[-1], k))


def _empty_by_logit(_: Tensor, x: Tensor, sizes: Tensor | None, k: int, dim: int) -> Any:
    """With a k for each row, the rows are padded to their own length."""
    return empty_sample(x, resized(x.shape, dim, k) if sizes is None else x.shape)


def _draw_batch(operator: Operator, size: int, dims: Dims, state: Tensor, *args: Any) -> Any:
    if (at := dims[0]) is None:  # The members share random numbers, as a call's rows do not.
        return one_by_one(operator, size, dims, state, *args)
    return more_rows(lambda *rest: operator(state.select(at, 0), *rest), size, dims[1:], *args)


def _write_mask(threads: int, out: Tensor, *args: Any) -> None:
    """Exactly 0 or 1, which adding and subtracting the marginals would not give."""
    if out.is_cpu:
        _native.sampling.sample_mask(threads, out, *args)
    else:
        scatter_mask(out, args[-1], *sample_logits.run(args))


def scatter_mask(out: Tensor, dim: int, index: Tensor, probability: Tensor, _: Tensor) -> None:
    """A padded sample as a mask; NaN throughout a row whose marginals are."""
    out.copy_(probability.sum(dim, keepdim=True).mul_(0))
    out.scatter_add_(dim, index.clamp(min=0), (index >= 0).to(out.dtype))


def _inclusion_gradient(upstream: Tensor, pi: Tensor, w: Tensor, *options: Any) -> Any:
    """Items at 1 stay there. The others share what is left of k in proportion to their p."""
    (_, epsilon, dim), pi, upstream, free = options, pi.double(), upstream.double(), pi != 1

    def over_free(terms: Tensor) -> Tensor:
        return terms.where(free, 0).sum(dim, keepdim=True)

    def share_of(part: Tensor, whole: Tensor) -> Tensor:
        return part.where(whole != 0, 0) / whole.where(whole != 0, 1)

    def mixed(x: Tensor) -> Any:
        return (1 - epsilon) * x + epsilon * x.mean(dim, keepdim=True)

    left = over_free(pi)
    centred = (upstream - share_of(over_free(upstream * pi), left)).where(free, 0)
    return mixed(centred * share_of(left, over_free(mixed(w.double())))).to(w.dtype)


def _write_joint(threads: int, out: Tensor, w: Tensor, items: Any, *options: Any) -> None:
    """There is no GPU kernel, so CUDA tensors go through the host."""
    host = out if out.is_cpu else torch.empty_like(out, device="cpu")
    items = None if items is None else items.cpu()
    _native.sampling.joint_probabilities(threads, host, w.cpu(), items, *options)
    out.copy_(host)


sample = Operator(
    "sample(Tensor state, Tensor w, Tensor? counts, SymInt k, str design, float epsilon, "
    "bool scaled, bool lenient, int dim) -> (Tensor, Tensor, Tensor)",
    empty_by_weight,
    _native.sampling.sample,
    batch=_draw_batch,
)
sample_logits = Operator(
    f"sample_logits({_LOGITS}) -> (Tensor, Tensor, Tensor)",
    _empty_by_logit,
    _native.sampling.sample_logits,
    batch=_draw_batch,
)
sample_mask = Operator(
    f"sample_mask({_LOGITS}) -> Tensor",
    lambda _, x, sizes, k, dim: empty_rows_like(x, dim),
    _write_mask,
    lambda upstream, _, *args: (None, marginals_backward(upstream, *args)),
    batch=_draw_batch,
)
adaptive_count = Operator(
    "adaptive_count(Tensor w, float share, int min_k, bool lenient, int dim) -> Tensor",
    lambda w, *rest: w.new_empty(resized(w.shape, rest[-1]), dtype=torch.int64),
    _native.sampling.adaptive_count,
)
inclusion_probabilities = Operator(
    "inclusion_probabilities(Tensor w, SymInt k, float epsilon, int dim) -> Tensor",
    lambda w, k, epsilon, dim: empty_rows_like(w, dim, wide(w.dtype)),
    _native.sampling.inclusion_probabilities,
    _inclusion_gradient,
    save=lambda ctx, out, tensors: (out, *tensors),
)
joint_probabilities = Operator(
    "joint_probabilities(Tensor w, Tensor? items, int k, str design, float epsilon) -> Tensor",
    lambda w, at, *_: w.new_empty((w if at is None else at).shape * 2, dtype=wide(w.dtype)),
    _write_joint,
    batch=one_by_one,
)
