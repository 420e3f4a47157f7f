"""What the results should be, from the definitions, in float64 and with no code of ksubset's."""

import itertools
import json
from pathlib import Path

import torch

ROOT = Path(__file__).parents[2]
RANK_WEIGHT = (0.5, 0.0, 0.25)


def exact_cases(name):
    return json.loads((ROOT / "tests" / "data" / f"{name}.json").read_text())["cases"]


def floats(values):
    """JSON spells non-finite values as strings."""
    return [floats(value) for value in values] if isinstance(values, list) else float(values)


def _subsets(n, k):
    return torch.tensor(list(itertools.combinations(range(n), k)), dtype=torch.long)


def log_esp(x, k):
    """By listing every subset of the last axis."""
    sums = (x[..., _subsets(x.shape[-1], j)].sum(-1) for j in range(k + 1))
    return torch.stack([terms.logsumexp(-1) for terms in sums], -1)


def marginals(x, k):
    subsets = _subsets(x.shape[-1], k)
    members = torch.nn.functional.one_hot(subsets, x.shape[-1]).sum(1).to(x)
    return x[..., subsets].sum(-1).softmax(-1) @ members


def row_loss(kind, scores, label, k, tau, alpha):
    """The smooth and hard losses as the paper defines them, over all subsets of k classes."""
    if kind == "cross_entropy":
        chances = (p * marginals(scores / tau, j + 1)[label] for j, p in enumerate(RANK_WEIGHT))
        return -sum(chances).log()
    subsets = _subsets(len(scores), k)
    hit = (subsets == label).any(1).to(scores.device)
    means = scores[subsets].mean(1)
    with_margin = torch.where(hit, means, means + alpha)
    if kind == "hard":
        return with_margin.max() - means[hit].max()
    return tau * ((with_margin / tau).logsumexp(0) - (means[hit] / tau).logsumexp(0))


def loss(
    kind, scores, target, k=3, tau=1.0, alpha=1.0, weight=None, ignore_index=-100, reduction="mean"
):
    rows = scores.double().movedim(min(1, scores.ndim - 1), -1)
    rows = rows.reshape(-1, rows.shape[-1])
    losses, total = [], 0
    for row, label in zip(rows, target.flatten().tolist(), strict=True):
        if label == ignore_index:
            losses.append(0 * row.sum())
            continue
        share = 1 if weight is None else weight[label].double()
        losses.append(share * row_loss(kind, row, label, k, tau, alpha))
        total = total + share
    each = torch.stack(losses).reshape(target.shape)
    return each if reduction == "none" else each.sum() / (total if reduction == "mean" else 1)


def long_smooth_loss(scores, target, k, tau, alpha=1.0):
    """Each row's loss, for rows too long to list: e_j is the sum over i of w_i times the e_(j-1)
    of the items before i."""
    x = scores.double() / (k * tau)
    x = x - x.detach().amax(1, keepdim=True)
    is_label = torch.nn.functional.one_hot(target, x.shape[1]).bool()
    rivals = x[~is_label].reshape(len(x), -1)
    prefixes = torch.zeros_like(rivals)
    for j in range(k):
        lower = prefixes[:, -1]
        prefixes = (rivals[:, j:] + (prefixes[:, :-1] if j else 0)).logcumsumexp(1)
    u = alpha / tau + prefixes[:, -1] - lower - x[is_label]
    return tau * torch.logaddexp(u, torch.zeros_like(u))
