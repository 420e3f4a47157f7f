"""What the tests of distillation share."""

import torch


def capped_chances(p, k):
    """min(1, c * p) with sum k, by sorting: c is the largest of the candidates."""
    ordered = p.sort(descending=True).values
    tails = ordered.flip(-1).cumsum(-1).flip(-1)[..., :k]
    factor = ((k - torch.arange(k, device=p.device)) / tails).amax(-1, keepdim=True)
    pi = factor * p
    return pi.where(pi < 1 - 1e-12, 1)


def dense_of(targets, n):
    index, weight = targets
    dense = weight.new_zeros((*index.shape[:-1], n), dtype=torch.float64)
    return dense.scatter_add_(-1, index.clamp(min=0), weight.double().where(index >= 0, 0))


def dense_loss(logits, targets, temperature=1.0, mask=None, reduction="mean"):
    """In float64, by torch's own operations."""
    index, _ = targets
    counted = (index >= 0).any(-1) & (True if mask is None else mask.bool())
    dense = dense_of(targets, logits.shape[-1])
    log_q = (logits.double() / temperature).log_softmax(-1)
    loss = -(dense * log_q.where(dense > 0, 0)).sum(-1).where(counted, 0)
    return {"none": loss, "sum": loss.sum(), "mean": loss.sum() / counted.sum()}[reduction]
