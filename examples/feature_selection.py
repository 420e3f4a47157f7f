"""Learns which k pixels of Fashion-MNIST to keep, by four relaxations of a top-k mask.

A network trains on masked images together with a logit for each pixel. The k largest logits are
then kept, and a new network trains on those pixels alone. Its accuracy is the result.

The logits are learnt for 4 epochs. Each method tries four learning rates for them, with tau of 0.5
or 2. Seed 0 tries that grid, and all seeds use its best point on the validation set.
"""

import functools
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from descent import accuracy, descend
from experiment import Figures, open_inputs, positive, print_table, summary, training_parser, tuned
from fashion_mnist_data import CLASSES, SIDE, Split
from torch import Tensor, nn

import ksubset.torch as kt

PIXELS, BATCH, MASKS = SIDE * SIDE, 256, 16  # A batch's images share this many draws.
GRID: dict[str, Sequence[float]] = {"rate": (0.03, 0.1, 0.3, 1), "tau": (0.5, 2)}


def perturbed(logits: Tensor) -> Tensor:
    return logits - torch.empty_like(logits).exponential_().log()


def gumbel_straight_through(logits: Tensor, k: int, tau: float) -> Tensor:
    noisy = perturbed(logits)
    soft = k * (noisy / tau).softmax(1)
    return torch.zeros_like(noisy).scatter(1, noisy.topk(k).indices, 1) + soft - soft.detach()


def gumbel_relaxed(logits: Tensor, k: int, tau: float) -> Tensor:
    """k softmaxes, each of what the ones before have left (Xie and Ermon, IJCAI 2019)."""
    noisy, mask = perturbed(logits), torch.zeros_like(logits)
    for _ in range(k):
        soft = (noisy / tau).softmax(1)
        mask, noisy = mask + soft, noisy + (1 - soft).clamp(min=1e-20).log()
    return mask


MASKERS: dict[str, Callable[[Tensor, int, float], Tensor]] = {
    "Gumbel top-k, straight-through": gumbel_straight_through,
    "Gumbel top-k, relaxed": gumbel_relaxed,
    "marginals": lambda logits, k, tau: kt.marginals(logits / tau, k),
    "sample_mask": lambda logits, k, tau: kt.sample_mask(logits / tau, k),
}


def network(features: int) -> nn.Module:
    return nn.Sequential(nn.Linear(features, 64), nn.ReLU(), nn.Linear(64, CLASSES))


def select(training: Split, method: str, k: int, epochs: int, rate: float, tau: float) -> Tensor:
    model, logits = network(PIXELS), nn.Parameter(torch.zeros(PIXELS))

    def loss_of(rows: Tensor) -> Tensor:
        masks = MASKERS[method](logits.expand(MASKS, -1), k, tau)
        masked = training.images[rows].view(-1, MASKS, PIXELS) * masks
        return F.cross_entropy(model(masked.flatten(0, 1)), training.labels[rows])

    groups = [{"params": model.parameters(), "lr": 0.01}, {"params": [logits], "lr": rate}]
    descend(groups, loss_of, len(training) - len(training) % MASKS, BATCH, epochs)
    return logits.topk(k).indices


def train(
    splits: list[Split],
    method: str,
    k: int,
    epochs: int,
    *,
    seed: int,
    rate: float = 0,
    tau: float = 1,
) -> Figures:
    torch.manual_seed(seed)
    kept = (
        select(splits[0], method, k, epochs, rate, tau)
        if method in MASKERS
        else torch.randperm(PIXELS)[:k]
    )
    model, (training, validation, test) = (
        network(k),
        (Split(x.images[:, kept], x.labels) for x in splits),
    )

    def loss_of(rows: Tensor) -> Tensor:
        return F.cross_entropy(model(training.images[rows]), training.labels[rows])

    descend([{"params": model.parameters(), "lr": 0.03}], loss_of, len(training), BATCH, epochs)
    with torch.no_grad():
        return {
            "validation": accuracy(model(validation.images), validation.labels),
            "accuracy": accuracy(model(test.images), test.labels),
        }


def main(arguments: Sequence[str] | None = None) -> None:
    parser = training_parser(__doc__, plots=False)
    parser.add_argument("-k", type=positive, nargs="+", default=[10, 50])
    parser.add_argument("--epochs", type=positive, default=4)
    args = parser.parse_args(arguments)
    if max(args.k) > PIXELS:
        parser.error(f"-k must be at most {PIXELS}")
    data, results = open_inputs(parser, args)
    torch.set_num_threads(args.threads)
    whole, test = (Split(x.images.flatten(1), x.labels) for x in (data.train, data.test))
    splits = [whole[len(whole) // 6 :], whole[: len(whole) // 6], test]

    rows = []
    for k in args.k:
        for method in ("random pixels", *MASKERS):
            settings, grid = (method, k, args.epochs), GRID if method in MASKERS else {}
            run = functools.partial(train, splits, *settings)
            point, found = tuned(results, f"{data.checksum()} {settings}", grid, run, args.seeds)
            rows.append([str(k), method, summary(found["accuracy"]), point])
    print_table("Test images", ["k", "Method", "Accuracy", "Chosen"], rows)


if __name__ == "__main__":
    main()
