"""Trains a small mixture of experts on Fashion-MNIST with three routers, and compares them.

Sixteen linear experts classify images of 14 x 14, and only the k that the router chooses run. Load
is the busiest expert's share of the test images over an even share, so 1 is perfect balance.

Training takes 6 epochs. Each router tries three learning rates, with gate values normalised over
the chosen experts or over all. Seed 0 tries that grid, and all seeds use its best point on the
validation set.
"""

import functools
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from descent import accuracy, descend
from experiment import Figures, open_inputs, positive, print_table, summary, training_parser, tuned
from fashion_mnist_data import CLASSES, Split
from torch import Tensor, nn

from ksubset.torch import TopkGate

EXPERTS, FEATURES = 16, 196
ROUTERS = ("top-k", "Gumbel top-k", "TopkGate")
GRID: dict[str, Sequence[float]] = {"rate": (0.01, 0.03, 0.1), "normalise": (0, 1)}


class Mixture(nn.Module):
    def __init__(self, router: str, k: int, normalise: bool) -> None:
        super().__init__()
        self.kind, self.normalise, self.gate = router, normalise, TopkGate(k)
        self.router = nn.Linear(FEATURES, EXPERTS)
        self.experts = nn.ModuleList(nn.Linear(FEATURES, CLASSES) for _ in range(EXPERTS))

    def route(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """The chosen experts, and what their outputs are multiplied by."""
        weight: Tensor | float = 1.0
        if self.kind == "TopkGate":
            index, weight = self.gate(logits)
        elif self.kind == "Gumbel top-k" and self.training:
            index = (
                (logits - torch.empty_like(logits).exponential_().log()).topk(self.gate.k).indices
            )
        else:
            index = logits.topk(self.gate.k).indices
        if self.normalise:
            return index, weight * logits.gather(1, index).softmax(1)
        return index, weight * logits.softmax(1).gather(1, index)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The classes' scores, each expert's load, and Switch Transformers' balancing loss."""
        logits = self.router(x)
        index, gates = self.route(logits)
        order = index.flatten().argsort()
        rows, counts = order // self.gate.k, index.flatten().bincount(minlength=EXPERTS)
        parts = zip(self.experts, x[rows].split(counts.tolist()), strict=True)
        outputs = torch.cat([expert(part) for expert, part in parts]) * gates.flatten()[order, None]
        load = counts * (EXPERTS / index.numel())
        scores = x.new_zeros(len(x), CLASSES).index_add(0, rows, outputs)
        return scores, load, load @ logits.softmax(1).mean(0)


def train(
    splits: list[Split],
    router: str,
    k: int,
    balance: float,
    epochs: int,
    *,
    rate: float,
    normalise: float,
    seed: int,
) -> Figures:
    torch.manual_seed(seed)
    model, (training, validation, test) = Mixture(router, k, bool(normalise)), splits

    def loss_of(rows: Tensor) -> Tensor:
        scores, _, imbalance = model(training.images[rows])
        loss: Tensor = F.cross_entropy(scores, training.labels[rows]) + balance * imbalance
        return loss

    descend([{"params": model.parameters(), "lr": rate}], loss_of, len(training), 512, epochs)
    with torch.no_grad():
        held_out, (scores, load, _) = model.eval()(validation.images)[0], model(test.images)
    return {
        "validation": accuracy(held_out, validation.labels),
        "accuracy": accuracy(scores, test.labels),
        "load": load.max().item(),
    }


def main(arguments: Sequence[str] | None = None) -> None:
    parser = training_parser(__doc__, plots=False)
    parser.add_argument("-k", type=int, nargs="+", choices=range(1, EXPERTS), default=[1, 2])
    parser.add_argument(
        "--balance", type=float, nargs="+", default=[0, 0.01, 0.1], help="its loss's weight"
    )
    parser.add_argument("--epochs", type=positive, default=6)
    args = parser.parse_args(arguments)
    data, results = open_inputs(parser, args)
    torch.set_num_threads(args.threads)
    whole, test = (
        Split(F.avg_pool2d(x.images, 2).flatten(1), x.labels) for x in (data.train, data.test)
    )
    splits = [whole[len(whole) // 6 :], whole[: len(whole) // 6], test]

    rows = []
    for k in args.k:
        for balance in args.balance:
            for router in ROUTERS:
                settings = router, k, balance, args.epochs
                run = functools.partial(train, splits, *settings)
                point, found = tuned(
                    results, f"{data.checksum()} {settings}", GRID, run, args.seeds
                )
                rows.append(
                    [
                        str(k),
                        f"{balance:g}",
                        router,
                        summary(found["accuracy"]),
                        summary(found["load"]),
                        point,
                    ]
                )
    print_table("Test images", ["k", "Balance", "Router", "Accuracy", "Load", "Chosen"], rows)


if __name__ == "__main__":
    main()
